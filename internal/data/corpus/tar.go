package corpus

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/millrace/millrace/internal/base/spool"
	"github.com/millrace/millrace/internal/format/sniff"
	"github.com/millrace/millrace/internal/format/textio"
)

const (
	tarBlock = 512
	// maxMember is the most bytes of a member that has to be copied to be read. The longest clip has fewer.
	maxMember = 16 << 30
)

// A tarInput is an archive's bytes, and how far they have been read. In a file that is not compressed, members
// are passed over, and read where they lie by whoever decodes them.
type tarInput struct {
	name     string
	buffered *bufio.Reader
	at       int64

	file   *os.File // nil for a stream
	shared *spool.Shared
	size   int64
}

func (in *tarInput) Read(p []byte) (int, error) {
	n, err := in.buffered.Read(p)
	in.at += int64(n)
	return n, err
}

// Seek only goes on from where it is, which is all that archive/tar asks.
func (in *tarInput) Seek(by int64, _ int) (int64, error) {
	if in.file == nil {
		return 0, errors.ErrUnsupported
	}
	if in.at += by; by <= int64(in.buffered.Buffered()) {
		_, _ = in.buffered.Discard(int(by))
	} else {
		in.buffered.Reset(io.NewSectionReader(in.file, in.at, max(in.size-in.at, 0)))
	}
	return in.at, nil
}

func withTar(name string, read func(*tarInput) error) error {
	f, err := os.Open(name)
	if err != nil {
		return err
	}
	shared := spool.Share(f)
	defer shared.Release()
	whole, head := textio.Whole(f), make([]byte, sniff.FileBytes)
	n, _ := f.ReadAt(head, 0)
	if info, err := f.Stat(); err == nil && n == len(head) && sniff.File(head) == sniff.Tar {
		return read(&tarInput{name: name, buffered: bufio.NewReader(f), file: f, shared: shared, size: info.Size()})
	}
	return withTarStream(name, whole, read)
}

func withTarStream(name string, r io.Reader, read func(*tarInput) error) error {
	plain, err := textio.Decompress(r)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	defer plain.Close()
	in := &tarInput{name: name, buffered: bufio.NewReaderSize(plain, 16<<10)}
	if head, _ := in.buffered.Peek(sniff.FileBytes); sniff.File(head) == sniff.Bzip2 || sniff.File(head) == sniff.XZ {
		return fmt.Errorf("%s is compressed with %s: pipe it in through that program, or use gzip or zstd", name, sniff.File(head))
	}
	return read(in)
}

// each visits the members. Archives that are joined end to end, as curl gives several, read as one.
func (in *tarInput) each(visit func(h *tar.Header, content io.Reader) error) error {
	for last, members := "its start", tar.NewReader(in); ; {
		end := in.at
		h, err := members.Next()
		for err == nil || errors.Is(err, tar.ErrInsecurePath) {
			if last = fmt.Sprintf("%.200q", h.Name); in.file != nil && h.Size > in.size-in.at && !isSparse(h) {
				return cutShort(in.name, fmt.Errorf("%s declares %d bytes, and %d are left", last, h.Size, in.size-in.at))
			} else if in.file == nil && h.Size > maxMember {
				return cutShort(in.name, fmt.Errorf("%s declares %d bytes, over the limit of %d GB", last, h.Size, maxMember>>30))
			}
			if end = in.at; !isSparse(h) && h.Typeflag == tar.TypeReg {
				end += h.Size
			}
			if err := visit(h, members); errors.Is(err, io.ErrUnexpectedEOF) {
				return cutShort(in.name, fmt.Errorf("it ends inside %s, which declares %d bytes", last, h.Size))
			} else if err != nil {
				return err
			}
			h, err = members.Next()
		}
		if err == io.EOF && in.at < end+tarBlock { //nolint:errorlint // a wrapped EOF is a failure
			err = errors.New("there is no end marker")
		}
		if err == io.EOF { //nolint:errorlint // likewise
			err = in.skipPadding()
		}
		if err == io.EOF { //nolint:errorlint // likewise
			return nil
		} else if errors.As(err, new(*os.PathError)) {
			return err
		} else if err != nil {
			return cutShort(in.name, fmt.Errorf("after %s: %w", last, err))
		}
		members = tar.NewReader(in)
	}
}

func (in *tarInput) skipPadding() error {
	for {
		block, err := in.buffered.Peek(tarBlock)
		if len(bytes.TrimLeft(block, "\x00")) > 0 {
			return nil
		} else if err != nil {
			return err
		}
		_, _ = in.buffered.Discard(tarBlock)
		in.at += tarBlock
	}
}

func isSparse(h *tar.Header) bool {
	return h.Typeflag == tar.TypeGNUSparse || h.PAXRecords["GNU.sparse.major"] != "" || h.PAXRecords["GNU.sparse.map"] != ""
}

// memberName returns a member's path in the archive, or nothing for a folder or for what is hidden.
func memberName(h *tar.Header) string {
	name := strings.TrimLeft(path.Clean(h.Name), "/")
	for part := range strings.SplitSeq(name, "/") {
		if part != ".." && strings.HasPrefix(part, ".") || part == "__MACOSX" || h.Typeflag == tar.TypeDir || h.Typeflag == tar.TypeXGlobalHeader {
			return ""
		}
	}
	return name
}

func countTar(name string) (clips int, err error) {
	err = withTar(name, func(in *tarInput) error {
		return in.each(func(h *tar.Header, _ io.Reader) error {
			if isAudioName(memberName(h)) {
				clips++
			}
			return nil
		})
	})
	return clips, err
}

// sampleKey is what WebDataset's members of one sample share: the path up to the first dot of the name.
func sampleKey(name string) string {
	folder, base := path.Split(name)
	base, _, _ = strings.Cut(base, ".")
	return folder + base
}

// A tarReader joins each audio member to the members that describe it. In WebDataset those are its neighbours. In
// an archive of a folder they come in any order, so a clip without any waits for a while.
type tarReader struct {
	describer
	in       *tarInput
	from, to int // the clips to read, by their number
	emit     func(Clip) error

	waiting      []waitingClip
	held, copied int64 // bytes of those: in memory, and read at all
	shelf        spool.Shelf
	clips        int
	samples      map[string]*sample
	order        []string // of samples, oldest first
	textBytes    int
	key          string // of the latest member
	matched      bool   // some clip has had a sidecar
	scattered    bool   // some sample's members have not been neighbours
}

type waitingClip struct {
	name, fault string
	bytes       *spool.Parcel
	number      int
}

// A sample is the members that share a key.
type sample struct {
	about    map[string]*sidecars // by the name that is left without the kind
	first    string               // the first member that is not audio
	bytes    int
	waiting  int // clips
	hasAudio bool
}

// Bounds on how long clips and sidecars wait for each other, once some have met and before any have.
const (
	mostWaiting, mostCopied           = 1 << 15, 512 << 20
	mostWaitingAlone, mostCopiedAlone = 512, 32 << 20
	mostHeld, mostText                = 2 << 20, 2 * maxSidecar
)

func (b *builder) readTar(in *tarInput, from, to int, emit func(Clip) error) error {
	t := &tarReader{describer: describer{builder: b, input: in.name}, in: in, from: from, to: to, emit: emit, samples: map[string]*sample{}}
	defer t.shelf.Close()
	err := in.each(t.member)
	for err == nil && len(t.waiting) > 0 {
		err = t.emitFirst()
	}
	if errors.Is(err, errPartDone) {
		return nil
	}
	for err == nil && len(t.order) > 0 {
		t.forgetOldest()
	}
	if err == nil && t.clips == 0 {
		return fmt.Errorf("%s holds no audio: no member has a name such as NAME.wav or NAME.flac", in.name)
	}
	return err
}

var errPartDone = errors.New("the part's clips have been read")

func (t *tarReader) member(h *tar.Header, content io.Reader) (err error) {
	name := memberName(h)
	if name == "" {
		return nil
	}
	fault := ""
	switch {
	case slices.Contains(strings.Split(name, "/"), ".."):
		fault = "its name leads out of the archive; make the archive from the folder that holds it"
	case h.Typeflag != tar.TypeReg || isSparse(h):
		fault = "it is a link or a sparse file; make the archive with tar --dereference --hard-dereference, and without --sparse"
	}
	if isAudioName(name) {
		err = t.addClip(name, fault, h.Size, content)
	} else if fault != "" {
		t.warnFew("member", "%s/%s is not read: %s", t.input, ValidText(name), fault)
	} else {
		err = t.addOther(name, h.Size, content)
	}
	for err == nil && len(t.waiting) > 0 && t.isDue(t.waiting[0]) {
		err = t.emitFirst()
	}
	for len(t.order) > 1 && t.isStale(t.samples[t.order[0]]) {
		t.forgetOldest()
	}
	return err
}

func (t *tarReader) sampleOf(name string) *sample {
	key := sampleKey(name)
	s := t.samples[key]
	if s == nil {
		s = &sample{}
		t.samples[key], t.order = s, append(t.order, key)
	} else if key != t.key {
		t.scattered = true
	}
	t.key = key
	return s
}

func (t *tarReader) addClip(name, fault string, size int64, content io.Reader) (err error) {
	s, clip := t.sampleOf(name), waitingClip{name: name, fault: fault, number: t.clips}
	switch t.clips++; {
	case fault != "" || clip.number < t.from || clip.number >= t.to:
	case t.in.file != nil:
		clip.bytes = t.in.shared.Parcel(t.in.at, size)
	default:
		if clip.bytes, err = spool.Read(content, size); err != nil {
			return err
		}
		if t.held > mostHeld {
			clip.bytes = t.shelf.Put(clip.bytes)
		}
		t.held, t.copied = t.held+int64(clip.bytes.Held()), t.copied+size
	}
	s.hasAudio, t.matched = true, t.matched || s.about != nil
	s.waiting++
	t.waiting = append(t.waiting, clip)
	return nil
}

// addOther takes a sidecar. A member of any other kind is a column if it is one short line.
func (t *tarReader) addOther(name string, size int64, content io.Reader) error {
	const shortLine = 1024
	kind := name[len(sampleKey(name)):]
	known := slices.IndexFunc(sidecarKinds, func(kind string) bool { return strings.HasSuffix(name, kind) })
	if known >= 0 {
		kind = sidecarKinds[known]
	}
	var data []byte
	if size <= shortLine || known >= 0 && size <= maxSidecar {
		data = make([]byte, size)
		if _, err := io.ReadFull(content, data); err != nil {
			return io.ErrUnexpectedEOF
		}
	} else if known >= 0 {
		t.warnFew("sidecar", "%s/%s is not read: it has more than %d MB", t.input, ValidText(name), maxSidecar>>20)
	}
	if strings.HasSuffix(name, ".trans.txt") { // LibriSpeech's, with a line for each clip of its folder
		for line := range strings.Lines(string(data)) {
			if stem, text := cutWord(strings.TrimSpace(line)); stem != "" {
				t.addSidecar(path.Join(path.Dir(name), stem+".txt"), ".txt", []byte(text))
			}
		}
	} else if known >= 0 && data != nil || len(kind) > 1 && len(data) > 0 && !bytes.ContainsAny(bytes.TrimSpace(data), "\n\x00") && utf8.Valid(data) {
		t.addSidecar(name, kind, data)
	} else if t.noticeFile(t.input + "/" + ValidText(name)); kind != "" {
		s := t.sampleOf(name)
		s.first = cmp.Or(s.first, name)
	}
	return nil
}

func (t *tarReader) addSidecar(name, kind string, data []byte) {
	s, stem := t.sampleOf(name), strings.TrimSuffix(name, kind)
	if s.hasAudio && s.waiting == 0 {
		t.warnFew("late", "%s/%s comes too long after its audio, and is not used; make the archive with tar --sort=name", t.input, ValidText(name))
	}
	if s.about == nil {
		s.about = map[string]*sidecars{}
	}
	if s.about[stem] == nil {
		s.about[stem] = &sidecars{}
	}
	if err := s.about[stem].add(kind, data); err != nil {
		t.warnFew("sidecar", "%s/%s: %v; the clip is read without it", t.input, ValidText(name), err)
	}
	s.first, s.bytes, t.textBytes, t.matched = cmp.Or(s.first, name), s.bytes+len(data), t.textBytes+len(data), t.matched || s.hasAudio
}

// isDue reports whether nothing more is to be expected for a clip.
func (t *tarReader) isDue(clip waitingClip) bool {
	key := sampleKey(clip.name)
	switch {
	case len(t.waiting) > mostWaiting || t.copied > mostCopied || t.held > 16*mostHeld:
		return true
	case key == t.key:
		return false
	case !t.matched:
		return t.clips > mostWaitingAlone || t.in.file == nil && t.in.at > mostCopiedAlone
	}
	return !t.scattered && t.samples[key].about != nil
}

func (t *tarReader) isStale(s *sample) bool {
	const remembered = 256
	return s.waiting == 0 && (s.hasAudio && len(t.order) > remembered || len(t.order) > 2*mostWaiting || t.textBytes > mostText || t.matched && !t.scattered && len(t.order) > 8*remembered)
}

func (t *tarReader) forgetOldest() {
	key := t.order[0]
	s := t.samples[key]
	// A README or a licence is no sample.
	if name := strings.ToUpper(path.Base(key)); !s.hasAudio && !strings.HasPrefix(name, "README") && !strings.HasPrefix(name, "LICEN") {
		t.warnFew("no audio", "%s: the sample %s has no audio, so %s is left out; if its audio is elsewhere in the archive, make that with tar --sort=name",
			t.input, ValidText(key), ValidText(path.Base(s.first)))
	}
	delete(t.samples, key)
	t.order, t.textBytes = t.order[1:], t.textBytes-s.bytes
}

func (t *tarReader) emitFirst() error {
	clip, key := t.waiting[0], sampleKey(t.waiting[0].name)
	s := t.samples[key]
	t.waiting[0], t.waiting = waitingClip{}, t.waiting[1:]
	if s.waiting--; clip.bytes != nil && t.in.file == nil {
		t.held, t.copied = t.held-int64(clip.bytes.Held()), t.copied-clip.bytes.Size()
	}
	if clip.number >= t.to {
		return errPartDone
	} else if clip.number < t.from {
		return nil
	}
	about := cmp.Or(s.about[strings.TrimSuffix(clip.name, path.Ext(clip.name))], s.about[key], &sidecars{})
	r, err := t.describe(*about)
	if r.Fault = clip.fault; err != nil {
		r.Fault = err.Error()
	}
	r.ID, r.Path, r.Bytes = cmp.Or(r.ID, ValidText(clip.name)), t.input+"/"+clip.name, clip.bytes
	if r.Label == "" && !t.choices[roleLabel].given {
		r.Label = t.depthLabel(clip.name)
	}
	t.settleLabel(&r.Clip, clip.name)
	return t.emit(r.Clip)
}
