package fault

import (
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

// maxBrief is the length of a brief error, in bytes.
const maxBrief = 400

var (
	// dialPreamble is how libp2p begins a failed dial, before the line for each address.
	dialPreamble = regexp.MustCompile(`(failed to dial: )?failed to dial \w+: (all dials failed\n  \* )?`)
	// derivedName matches every name that package secret derives. A peer may quote the one that it was sent.
	derivedName = regexp.MustCompile(`[[:xdigit:]]{32,}`)
)

// Brief returns an error that wraps err and is fit to be shown to anybody: its text is one
// short, printable line, with none of a private topic's derived names.
func Brief(err error) error {
	text := dialPreamble.ReplaceAllString(err.Error(), "")
	text = strings.NewReplacer("\n  * ", "; ", "\n", "; ").Replace(text)
	return briefError{Printable(derivedName.ReplaceAllString(text, "(hidden)"), maxBrief), err}
}

type briefError struct {
	text  string
	cause error
}

func (e briefError) Error() string { return e.text }
func (e briefError) Unwrap() error { return e.cause }

// Printable spells as in Go source what a terminal would not show as it is, and cuts the
// result to at most limit bytes.
func Printable(text string, limit int) string {
	const ellipsis = "..."
	var b strings.Builder
	for fits := 0; text != ""; {
		r, size := utf8.DecodeRuneInString(text)
		if !strconv.IsGraphic(r) || r == utf8.RuneError && size == 1 {
			b.WriteString(strings.Trim(strconv.QuoteToASCII(text[:size]), `"`))
		} else {
			b.WriteRune(r)
		}
		if text = text[size:]; b.Len() > limit {
			return b.String()[:fits] + ellipsis
		} else if b.Len() <= limit-len(ellipsis) {
			fits = b.Len()
		}
	}
	return b.String()
}
