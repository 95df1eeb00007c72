package mem

import (
	"bytes"
	"cmp"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestAMappedFileThatChangesIsAnError(t *testing.T) {
	data := bytes.Repeat([]byte("millrace"), 1<<14)
	later := func(path string) error { return os.Chtimes(path, time.Time{}, time.Now().Add(time.Hour)) }
	for name, c := range map[string]struct {
		change func(path string) error
		want   string
	}{
		"touched":  {later, ""},
		"replaced": {func(path string) error { return cmp.Or(os.WriteFile(path+"2", nil, 0o666), os.Rename(path+"2", path)) }, ""},
		"emptied":  {func(path string) error { return os.Truncate(path, 0) }, ": the file became shorter"},
		"cut within its last page, which gives zeros and no fault": {func(path string) error { return os.Truncate(path, int64(len(data)-1)) }, ": the file became shorter"},
		"written over": {func(path string) error { return cmp.Or(os.WriteFile(path, bytes.ToUpper(data), 0o666), later(path)) }, " was written over"},
	} {
		path := filepath.Join(t.TempDir(), "mapped")
		if err := os.WriteFile(path, data, 0o666); err != nil {
			t.Fatal(err)
		}
		m, err := Map(path)
		if err = cmp.Or(err, c.change(path)); err != nil {
			t.Fatal(err)
		}
		same := false
		err = Try(func() error {
			m.Use()
			same = bytes.Equal(m.Data, data)
			return Changed()
		})
		if c.want == "" && (err != nil || !same) || c.want != "" && (err == nil || !strings.Contains(err.Error(), path+c.want)) {
			t.Errorf("%s: got %v, and the same bytes: %v", name, err, same)
		}
		_ = m.Close()
	}
}

func TestGuardLetsAProgrammersMistakeThrough(t *testing.T) {
	defer func() {
		if recover() == nil {
			t.Error("the panic was swallowed")
		}
	}()
	var nothing *Mapping
	_ = Try(func() error { return nothing.spoilt })
}
