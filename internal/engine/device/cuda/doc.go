// Package cuda runs the op set on NVIDIA's GPUs.
//
// Every op is queued on one stream and returns at once; only Download and Sync wait for the card. Exchanges between
// ranks, the upload of the next batch and offloaded activations each have a stream of their own.
//
// # Methods
//
//   - Products go to cuBLAS. Odd sizes, such as 50,257 logits, are padded to reach its fastest kernels.
//   - A convolution is one product of unfolded patches, unless it is depthwise.
//   - Flash attention is mma.sync on tiles in shared memory, with rotary positions inside. Its gradient is one kernel
//     for queries and one for keys and values, so that every sum has a fixed order. Plain attention is batched
//     products over tiles of queries, whose scores pass through memory.
//   - The rest are the kernels of kernels/, which NVRTC compiles for the card at first use. They compute in float32,
//     with 16-byte accesses wherever sizes and addresses allow.
//
// In 16 bits these are fused: the output layer's logits are overwritten by their gradient, a norm makes the residual
// sum as it reads it, queries, keys and values are one product unless they have adapters, and so are a gate and its
// value, and batch norm takes in its ReLU.
//
// # Adding a kernel
//
// Write it in a .cu file with the helpers of common.cuh, launch it by name, and give it a row in optable and a case in
// RealCases there: tests fail if none launches it. ". .ci/install.d/cuda.sh" installs what the tests need.
//
// make gpu-estimate JOBS='--kernels --set batch=64 lm-162M' shows a job kernel by kernel. MILLRACE_CUDA_NO_POOL=1 makes
// every buffer an allocation of its own, so that compute-sanitizer sees overruns.
package cuda
