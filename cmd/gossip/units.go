package main

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const day = 24 * time.Hour

// duration is a flag that takes weeks and days before the units of Go.
type duration time.Duration

var longUnits = regexp.MustCompile(`^(?:([\d.]+)w)?(?:([\d.]+)d)?`)

func (d *duration) Set(text string) error {
	const hint = "write it as in 90s, 12h, 1d12h or 4w"
	match := longUnits.FindStringSubmatch(text)
	var long float64
	for i, unit := range []time.Duration{7 * day, day} {
		n, err := strconv.ParseFloat("0"+match[1+i], 64)
		if err != nil {
			return fmt.Errorf("%q is not a number; %s", match[1+i], hint)
		}
		long += n * float64(unit)
	}
	var short time.Duration
	if rest := text[len(match[0]):]; rest != "" || text == "" {
		var err error
		if short, err = time.ParseDuration(rest); err != nil {
			return fmt.Errorf("%s; %s", strings.TrimPrefix(err.Error(), "time: "), hint)
		}
	}
	switch {
	case long > 0 && short < 0:
		return errors.New("it has a sign in the middle; " + hint)
	case long > 0 && long+float64(short) >= math.MaxInt64:
		return errors.New("it is more than 292 years")
	}
	*d = duration(time.Duration(long) + short)
	return nil
}

func (d duration) String() string {
	days, rest := time.Duration(d)/day, time.Duration(d)%day
	switch {
	case d == 0:
		return "0" // which the help text takes for no default
	case days <= 0:
		return time.Duration(d).String()
	case rest == 0:
		return fmt.Sprintf("%dd", days)
	}
	return fmt.Sprintf("%dd%v", days, rest)
}

func (duration) Type() string { return "duration" }

// byteSize is a flag for a number of bytes. GB is decimal; GiB and G are binary.
type byteSize int64

const sizePrefixes = "KMGT"

var sizeSyntax = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?(?:B|([` + sizePrefixes + `])(IB|B)?)?$`)

func (s *byteSize) Set(text string) error {
	match := sizeSyntax.FindStringSubmatch(strings.ToUpper(text))
	if match == nil {
		return errors.New("write a size as in 500MB or 20GiB")
	}
	n, _ := strconv.ParseFloat(match[1], 64) // Too many digits give infinity.
	if prefix := match[2]; prefix != "" {
		base := 1024.0
		if match[3] == "B" {
			base = 1000
		}
		n *= math.Pow(base, float64(1+strings.Index(sizePrefixes, prefix)))
	}
	if n >= 1<<60 {
		return errors.New("it is more than any disk holds")
	}
	*s = byteSize(math.Round(n))
	return nil
}

func (s byteSize) String() string {
	n, unit := float64(s), "B"
	for _, prefix := range sizePrefixes {
		if n >= 1024 {
			n, unit = n/1024, string(prefix)+"iB"
		}
	}
	return fmt.Sprintf("%.4g%s", n, unit)
}

func (byteSize) Type() string { return "size" }
