package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

// describe renders items, with long messages as their lengths.
func describe(r io.Reader) (got []string) {
	for next := range lineItems(r) {
		switch {
		case next.err != nil:
			got = append(got, fmt.Sprintf("%s: %v", next, next.err))
		case len(next.data) > 100:
			got = append(got, fmt.Sprint(len(next.data)))
		default:
			got = append(got, string(next.data))
		}
	}
	return got
}

func TestLinesAreSplitHoweverTheyWereSaved(t *testing.T) {
	longest := strings.Repeat("x", maxMessageSize)
	refused := func(line int) string { return fmt.Sprintf("line %d: %v", line, errTooLong) }
	for input, want := range map[string][]string{
		"":                            nil,
		utf8BOM:                       nil,
		"\n":                          {""},
		"a\r\n\r\nb\nc":               {"a", "", "b", "c"},
		" a\rb \r\r\n":                {" a\rb \r"},
		utf8BOM + "a\n" + utf8BOM:     {"a", utf8BOM},
		"caf\xe9\n\x00\n\xff\xfe\n":   {"caf\xe9", "\x00", "\xff\xfe"},
		"\x00\x00\x00\x00\x00\x00\n":  {"\x00\x00\x00\x00\x00\x00"},
		utf8BOM + longest + "\r\na":   {"1048576", "a"},
		longest:                       {"1048576"},
		longest + "x":                 {refused(1)},
		"a\n" + longest + "x\nb":      {"a", refused(2), "b"},
		strings.Repeat(longest, 3):    {refused(1)},
		longest + longest + "\n\na\n": {refused(1), "", "a"},
	} {
		if got := describe(iotest.HalfReader(strings.NewReader(input))); !slices.Equal(got, want) {
			t.Errorf("%.40q (%d bytes) became %q, want %q", input, len(input), got, want)
		}
	}
}

func TestWideTextIsNamedAndNothingOfItIsSent(t *testing.T) {
	for input, want := range map[string]string{
		"\xff\xfea\x00\n\x00b\x00":           "UTF-16 ",
		"\xfe\xff\x00a\x00\n":                "UTF-16 ",
		"h\x00i\x00\r\x00\n\x00":             "UTF-16LE ",
		"\n\x00h\x00i\x00\n\x00":             "UTF-16LE ",
		"\x00h\x00i\x00\n":                   "UTF-16BE ",
		"\xff\xfe\x00\x00a\x00\x00\x00":      "UTF-32 ",
		"\x00\x00\xfe\xff\x00\x00\x00a\x00a": "UTF-32 ",
	} {
		if got := describe(strings.NewReader(input)); len(got) != 1 || !strings.HasPrefix(got[0], "stdin: it is "+want) {
			t.Errorf("%q became %q, want a refusal that names %s", input, got, want)
		}
	}
}

func TestLineCutShortByAReadErrorIsNotSent(t *testing.T) {
	broken := io.MultiReader(strings.NewReader("whole\nha"), iotest.ErrReader(errors.New("disk on fire")))
	if got, want := describe(broken), []string{"whole", "line 2: disk on fire"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestRawInputIsRefusedOnlyAboveTheLimit(t *testing.T) {
	for size, want := range map[int]error{0: nil, maxMessageSize: nil, maxMessageSize + 1: errTooLong} {
		got := slices.Collect(rawItem(strings.NewReader(strings.Repeat("\n", size))))
		if len(got) != 1 || got[0].err != want || want == nil && len(got[0].data) != size {
			t.Errorf("%d bytes became %.20v", size, got)
		}
	}
}

func TestEscapingSparesTextAndDisarmsTheRest(t *testing.T) {
	for text, want := range map[string]string{
		"naïve\t\"日本\" \\ 👩\u200d💻 \ufffd": "naïve\t\"日本\" \\ 👩\u200d💻 \ufffd",
		"\x1b]0;title\a\r\n\x00\x7f":       `\x1b]0;title\a\r\n\x00\x7f`,
		"\u009b\u202e\u2028":               `\u009b\u202e\u2028`,
		"\x9b\xe6\x97":                     `\x9b\xe6\x97`,
	} {
		if got := string(appendEscaped(nil, []byte(text))); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	}
}
