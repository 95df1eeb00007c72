package partset

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/base/durable"
	"github.com/millrace/millrace/internal/base/jsondiff"
)

// Task is one task's share of writing a set.
type Task struct {
	Dir string
	Description
	Part int
	// Stamp is a digest of the sizes and times of this part's inputs. Leave it
	// empty when they cannot be known, as for stdin: the part is then always
	// built, and Commit refuses to replace a different one without Overwrite.
	Stamp     string
	Overwrite bool // replace a set that disagrees with the Description
	// Group, if set, makes Commit only prepare the set, which has one part. The Group's Commit publishes it.
	Group *Group
}

// ErrUpToDate is Begin's answer when the part is already there, sound, and made
// from the same inputs. The command should say so and succeed.
var ErrUpToDate = errors.New("up to date")

// Writer builds one part under a temporary name.
type Writer struct {
	task    Task
	temp    *durable.TempDir
	open    []*os.File
	marker  Marker
	madeDir bool
}

// Begin starts a part, or refuses at once a job that disagrees with the set.
// What is already there is not touched before Commit. Defer the Writer's Abort.
func Begin(task Task) (*Writer, error) {
	task.Version = Version
	w := &Writer{task: task, madeDir: !exists(task.Dir)}
	w.marker = Marker{Version: Version, Set: DigestOf(task.Description), Part: task.Part, Stamp: task.Stamp, Files: []File{}}
	if err := os.MkdirAll(task.Dir, 0o777); err != nil {
		return nil, durable.Explain(task.Dir, err)
	}
	w.sweep()
	// Outside the lock, because this reads the whole part.
	_, upToDate := w.published(func(m Marker) bool { return task.Stamp != "" && m.Stamp == task.Stamp })
	if err := w.begin(upToDate); err != nil {
		w.temp.Discard()
		return nil, err
	}
	return w, nil
}

func (w *Writer) begin(upToDate bool) error {
	defer lock(w.task.Dir)()
	replacing, err := w.claim()
	if err != nil {
		return err
	}
	if upToDate && !replacing {
		return cmp.Or(w.finish(), ErrUpToDate)
	}
	return cmp.Or(checkOurs(w.task.Dir, w.task.Part), w.makeTemp())
}

func (w *Writer) makeTemp() (err error) {
	if w.temp == nil {
		if w.temp, err = durable.MkdirTemp(w.task.Dir, PartName(w.task.Part)); err != nil {
			return durable.Explain(w.final(), err)
		}
	}
	return nil
}

func (w *Writer) final() string { return filepath.Join(w.task.Dir, PartName(w.task.Part)) }

// published returns the marker of the part that is in place, and whether it
// satisfies wanted and its files match their checksums.
func (w *Writer) published(wanted func(Marker) bool) (Marker, bool) {
	m, err := readMarker(w.task.Dir, w.task.Description, w.task.Part)
	if err != nil || !wanted(m) {
		return m, false
	}
	_, err = readPart(w.task.Dir, w.task.Description, w.task.Part, true)
	return m, err == nil
}

// claim makes the folder this job's set, or reports that it holds another which
// the job may replace.
func (w *Writer) claim() (replacing bool, err error) {
	dir, path := w.task.Dir, filepath.Join(w.task.Dir, descriptionName)
	parts, temps, foreign, err := list(dir)
	if err != nil {
		return false, err
	}
	if !exists(path) {
		if foreign != "" {
			return false, notASet(dir, foreign)
		}
		if len(parts) == 0 {
			if err := w.createDescription(path); err != nil {
				return false, err
			}
		}
	}
	found, faulty := describe(dir)
	temps = slices.DeleteFunc(temps, func(name string) bool { return w.temp != nil && name == filepath.Base(w.temp.Path) })
	switch {
	case faulty == nil && DigestOf(found) == w.marker.Set:
		return false, nil
	case len(parts)+len(temps) == 0: // only the description of a run that failed
		return false, w.writeDescription(path)
	}
	for _, part := range parts {
		if err := checkOurs(dir, part); err != nil {
			return false, err
		}
	}
	switch {
	case w.task.Overwrite:
		return true, nil
	case faulty != nil:
		return false, fmt.Errorf("%w; add --overwrite to replace the set", faulty)
	}
	return false, fmt.Errorf("%s holds a set that was made another way (%s); add --overwrite to replace it, or choose another folder",
		dir, disagreement(found, w.task.Description))
}

func disagreement(found, wanted Description) string {
	if found.Kind != wanted.Kind {
		return fmt.Sprintf("it holds %s, not %s", found.Kind, wanted.Kind)
	}
	differences := jsondiff.Describe(found.Settings, wanted.Settings, "there", "now")
	if found.Parts != wanted.Parts {
		differences = append(differences, fmt.Sprintf("--parts: %d there, %d now", found.Parts, wanted.Parts))
	}
	if found.Inputs != wanted.Inputs {
		differences = append(differences, "from another list of inputs")
	}
	if len(differences) == 0 {
		return "with other columns"
	}
	return strings.Join(differences, "; ")
}

// draftDescription writes the description under a temporary name.
func (w *Writer) draftDescription() (path string, err error) {
	data, err := indented(w.task.Description)
	if err = cmp.Or(err, w.makeTemp()); err != nil {
		return "", err
	}
	path = filepath.Join(w.temp.Path, descriptionName)
	if err := writeSynced(path, data); err != nil {
		return "", durable.Explain(filepath.Join(w.task.Dir, descriptionName), err)
	}
	return path, nil
}

func (w *Writer) writeDescription(path string) error {
	draft, err := w.draftDescription()
	if err != nil {
		return err
	}
	return durable.Rename(draft, path)
}

// createDescription loses to any task that is first: a link fails if its name exists.
func (w *Writer) createDescription(path string) error {
	draft, err := w.draftDescription()
	if err != nil {
		return err
	}
	if err := os.Link(draft, path); err != nil && !errors.Is(err, fs.ErrExist) {
		return durable.Rename(draft, path) // a file system without links
	}
	return remove(draft)
}

func writeSynced(path string, data []byte) error {
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	return errors.Join(err, f.Sync(), f.Close())
}

// Commit publishes the part, and _SUCCESS if it is the last. details, which may
// be nil, is stored in the marker as JSON.
func (w *Writer) Commit(skipped []Skip, details any) error {
	if err := cmp.Or(durable.CheckSources(), w.writeMarker(skipped, details)); err != nil {
		return err
	}
	found, sound := w.published(func(m Marker) bool { return m.Digest == w.marker.Digest || w.task.Stamp == "" })

	defer lock(w.task.Dir)()
	replacing, err := w.claim()
	if err != nil {
		return err
	}
	if sound && !replacing {
		if slices.Equal(found.Files, w.marker.Files) {
			return w.finish()
		}
		if !w.task.Overwrite {
			return fmt.Errorf("%s already holds other rows; add --overwrite to replace it, or choose another folder", w.final())
		}
	}
	if err := checkOurs(w.task.Dir, w.task.Part); err != nil {
		return err
	}
	if w.task.Group != nil {
		w.task.Group.writers = append(w.task.Group.writers, w)
		return w.settleDescription()
	}
	if err := remove(filepath.Join(w.task.Dir, successName)); err != nil {
		return err
	}
	if replacing {
		if err := w.announce(); err != nil {
			return err
		}
	}
	if err := durable.Replace(w.temp.Path, w.final()); err != nil {
		return err
	}
	return w.finish()
}

// announce puts the new description in place, and leaves a note for finish that the old set's parts are to go.
func (w *Writer) announce() error {
	if err := w.settleDescription(); err != nil {
		return err
	}
	if w.task.Parts == 1 {
		return w.writeDescription(filepath.Join(w.task.Dir, nextName))
	}
	note := filepath.Join(w.task.Dir, retiringName)
	if err := writeSynced(note, nil); err != nil {
		return durable.Explain(note, err)
	}
	return w.writeDescription(filepath.Join(w.task.Dir, descriptionName))
}

func (w *Writer) writeMarker(skipped []Skip, details any) (err error) {
	w.marker.Skipped = []Skip{}
	for _, skip := range skipped { // JSON must give back what was digested
		w.marker.Skipped = append(w.marker.Skipped, Skip{strings.ToValidUTF8(skip.Input, "\uFFFD"), strings.ToValidUTF8(skip.Reason, "\uFFFD")})
	}
	if details != nil {
		if w.marker.Details, err = json.Marshal(details); err != nil {
			return err
		}
	}
	w.marker.Digest = w.marker.digest()
	data, err := indented(w.marker)
	if err != nil {
		return err
	}
	if err := writeSynced(filepath.Join(w.temp.Path, markerName), data); err != nil {
		return durable.Explain(filepath.Join(w.final(), markerName), err)
	}
	return durable.SyncDir(w.temp.Path)
}

// settleDescription completes or forgets a replacement that _next.json announced.
func (w *Writer) settleDescription() error {
	path := filepath.Join(w.task.Dir, nextName)
	var next Description
	if readJSON(path, &next) == nil {
		if _, err := readMarker(w.task.Dir, next, 0); err == nil {
			return durable.Rename(path, filepath.Join(w.task.Dir, descriptionName))
		}
	}
	return remove(path)
}

// finish removes the parts of any set that was replaced, and marks a complete set.
func (w *Writer) finish() error {
	dir := w.task.Dir
	if err := w.settleDescription(); err != nil {
		return err
	}
	parts, _, _, err := list(dir)
	if err != nil {
		return err
	}
	// Markers are read only when another set may have left parts, or a thousand tasks would open half a million.
	note, success := filepath.Join(dir, retiringName), filepath.Join(dir, successName)
	if exists(note) || w.task.Overwrite && len(parts) > 0 && parts[len(parts)-1] >= w.task.Parts {
		if err := w.retire(parts); err != nil {
			return err
		}
		if err := remove(note); err != nil {
			return err
		}
		if parts, _, _, err = list(dir); err != nil {
			return err
		}
	}
	if len(parts) < w.task.Parts || parts[w.task.Parts-1] != w.task.Parts-1 || exists(success) {
		return nil
	}
	if err := writeSynced(success, nil); err != nil {
		return durable.Explain(success, err)
	}
	durable.Sweep(dir)
	return durable.SyncDir(dir)
}

// Abort removes what has not been committed. It is safe after Commit.
func (w *Writer) Abort() {
	w.temp.Discard()
	for _, f := range w.open {
		_ = f.Close()
	}
	if w.task.Parts > 1 { // other tasks may be about to start
		return
	}
	unlock := lock(w.task.Dir)
	parts, temps, _, err := list(w.task.Dir)
	unused := err == nil && len(parts)+len(temps) == 0
	if unused {
		_ = os.Remove(filepath.Join(w.task.Dir, descriptionName))
	}
	if unlock(); unused && w.madeDir {
		_ = os.Remove(w.task.Dir)
	}
}
