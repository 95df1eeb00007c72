package table

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// Numbers whose only marks could separate thousands.
var (
	commaGroups = regexp.MustCompile(`^[-+]?[1-9]\d{0,2}(,\d{3})+$`)
	pointGroups = regexp.MustCompile(`^[-+]?[1-9]\d{0,2}(\.\d{3})+$`)
	spaceGroups = regexp.MustCompile(`^[-+]?[1-9]\d{0,2}([ '’\x{A0}\x{202F}]\d{3})+([.,]\d*)?$`)
	groupSpaces = strings.NewReplacer(" ", "", "'", "", "’", "", "\u00A0", "", "\u202F", "")
)

// decimalMarks records what a column's unambiguous numbers use.
type decimalMarks struct {
	comma, point bool
	doubted      bool // a point that may separate thousands has been warned of
}

func (m *decimalMarks) learn(text string) {
	i := strings.LastIndexAny(text, ".,")
	if i < 0 || commaGroups.MatchString(text) || pointGroups.MatchString(text) {
		return
	}
	if _, err := parseNumber(text, decimalMarks{}); err == nil {
		m.comma, m.point = m.comma || text[i] == ',', m.point || text[i] == '.'
	}
}

// Float reads a field as a finite number, with a decimal point or comma and any thousands marks. "1,234"
// is settled by the column's first rows, or by semicolons as the separator; otherwise it is an error.
// "1.234" has a decimal point, with a warning if semicolons suggest otherwise and those rows do not settle it.
func (r *Reader) Float(column int) (float64, error) {
	marks, known := r.marks[column]
	if !known {
		for _, row := range r.sample {
			if column >= 0 && column < len(row.fields) {
				marks.learn(row.fields[column])
			}
		}
		if r.marks == nil {
			r.marks = map[int]decimalMarks{}
		}
		r.marks[column] = marks
	}
	if !marks.comma {
		if v, ok := plainNumber(string(r.Bytes(column))); ok {
			if r.Separator() == ';' && marks == (decimalMarks{}) && pointGroups.Match(r.Bytes(column)) {
				return v, r.doubtPoint(column, v)
			}
			return v, nil
		}
	}
	text := r.Field(column)
	marks.comma = marks.comma || r.Separator() == ';' && !marks.point
	v, err := parseNumber(text, marks)
	if err != nil {
		return 0, r.Errorf("column %s: %w", r.columnName(column), err)
	}
	return v, nil
}

// doubtPoint warns once for a column. Spreadsheets that separate by semicolons also write a thousand as 1.000.
func (r *Reader) doubtPoint(column int, v float64) error {
	r.marks[column] = decimalMarks{doubted: true}
	doubt := r.Errorf("column %s: %q is read as %v; if its point separates thousands, write the column with no such marks", r.columnName(column), r.Field(column), v)
	if r.warn == nil {
		return doubt
	}
	r.warn(doubt.Error())
	return nil
}

func (r *Reader) columnName(column int) string {
	if column >= 0 && column < len(r.Header) {
		return r.Header[column]
	}
	return strconv.Itoa(column + 1)
}

// ParseFloat reads a number that stands alone, as [Reader.Float] does.
func ParseFloat(text string) (float64, error) { return parseNumber(text, decimalMarks{}) }

func plainNumber(text string) (float64, bool) {
	v, err := strconv.ParseFloat(text, 64)
	return v, err == nil && !math.IsNaN(v) && !math.IsInf(v, 0) && !strings.ContainsAny(text, "xX_")
}

func parseNumber(written string, marks decimalMarks) (float64, error) {
	text := strings.Replace(written, "−", "-", 1)
	if spaceGroups.MatchString(text) {
		text = strings.Replace(groupSpaces.Replace(text), ",", ".", 1)
	}
	comma, point := strings.LastIndexByte(text, ','), strings.LastIndexByte(text, '.')
	switch {
	case comma >= 0 && point > comma && commaGroups.MatchString(text[:point]):
		text = strings.ReplaceAll(text, ",", "")
	case point >= 0 && comma > point && pointGroups.MatchString(text[:comma]):
		text = strings.Replace(strings.ReplaceAll(text, ".", ""), ",", ".", 1)
	case comma >= 0 && commaGroups.MatchString(text):
		switch {
		case strings.Count(text, ",") > 1, marks.point && !marks.comma:
			text = strings.ReplaceAll(text, ",", "")
		case marks.comma && !marks.point:
			text = strings.Replace(text, ",", ".", 1)
		default:
			return 0, ambiguous(written, ",")
		}
	case comma >= 0:
		text = strings.Replace(text, ",", ".", 1)
	case point >= 0 && marks.comma && pointGroups.MatchString(text):
		if strings.Count(text, ".") == 1 {
			return 0, ambiguous(written, ".")
		}
		text = strings.ReplaceAll(text, ".", "")
	}
	v, ok := plainNumber(text)
	if !ok {
		return 0, fmt.Errorf("%.60q is not a number", written)
	}
	return v, nil
}

func ambiguous(text, mark string) error {
	whole, fraction, _ := strings.Cut(text, mark)
	return fmt.Errorf("%q could be %s%s or %s.%s: write the column with decimal points and no thousands marks", text, whole, fraction, whole, fraction)
}
