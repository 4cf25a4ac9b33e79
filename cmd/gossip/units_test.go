package main

import (
	"strings"
	"testing"
)

func TestDurationsAndSizes(t *testing.T) {
	for _, c := range []struct {
		value interface {
			Set(string) error
			String() string
		}
		good, bad map[string]string
	}{{
		new(duration),
		map[string]string{"90s": "1m30s", "30d": "30d", "1.5d": "1d12h0m0s", "2w1d1h": "15d1h0m0s", "0": "0", "-1s": "-1s"},
		map[string]string{"": "invalid", "7": "missing unit", "7days": "as in", "1y": "unknown unit", "1.2.3d": "not a number", "1d-1h": "sign", "999999d": "292 years"},
	}, {
		new(byteSize),
		map[string]string{"2048": "2KiB", "1MB": "976.6KiB", "1.5 gib": "1.5GiB", "2G": "2GiB", "7B": "7B", "3TiB": "3TiB"},
		map[string]string{"": "as in", "-1GB": "as in", "1,5GB": "as in", "1iB": "as in", "9999999TB": "any disk"},
	}} {
		for text, want := range c.good {
			if err := c.value.Set(text); err != nil || c.value.String() != want {
				t.Errorf("%q is %v (%v), want %s", text, c.value, err, want)
			}
		}
		for text, want := range c.bad {
			if err := c.value.Set(text); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%q gives %v, want %q", text, err, want)
			}
		}
	}
}
