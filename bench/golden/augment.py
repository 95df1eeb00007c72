"""Writes internal/data/augment/testdata from SciPy."""
import numpy as np
import torch
from record import save
from scipy.signal import fftconvolve, resample_poly


def filter_of(up: int, down: int) -> np.ndarray:
    """The low-pass of pkg/dsp/doc.go, for resample_poly."""
    cutoff = 0.99 / max(up, down)
    reach = int(6 / cutoff)
    u = cutoff * np.arange(-reach, reach + 1)
    return cutoff * np.sinc(u) * np.cos(np.pi * u / 12) ** 2


def main() -> None:
    rng = np.random.default_rng(0)
    time = np.arange(1600) / 16000
    x = 0.05 * np.hanning(len(time)) * sum(np.sin(2 * np.pi * hz * time + hz) for hz in (130, 470, 1210, 2900))
    room = rng.standard_normal(701) * np.exp(-np.arange(701) / 150) / 5
    room[0] = 1
    noise = rng.standard_normal(len(x))
    out = {"x": x, "room": room, "noise": noise, "convolved": fftconvolve(x, room)[: len(x)]}
    wet = out["convolved"] * np.linalg.norm(x) / np.linalg.norm(out["convolved"])
    out["degraded"] = wet + noise * np.sqrt((wet**2).mean() / (noise**2).mean() / 10 ** (7 / 10))
    for tenths in (9, 11):
        out[f"speed{tenths}"] = resample_poly(x, 10, tenths, window=filter_of(10, tenths))
        out[f"speed{tenths}.default"] = resample_poly(x, 10, tenths)
    save("internal/data/augment/testdata/scipy.safetensors", {name: torch.tensor(v, dtype=torch.float32) for name, v in out.items()})


if __name__ == "__main__":
    main()
