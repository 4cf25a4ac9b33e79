package report

import (
	"fmt"
	"time"
)

// ShortID returns the end of a peer's ID, which is enough to tell the rows of a table apart.
func ShortID(id string) string {
	const kept = 8
	if runes := []rune(id); len(runes) > kept {
		return "*" + string(runes[len(runes)-kept:])
	}
	return id
}

// Age spells a duration in few characters, with as much precision as a person wants.
func Age(d time.Duration) string {
	const day = 24 * time.Hour
	switch d = max(d, 0); {
	case d < 10*time.Millisecond:
		return fmt.Sprintf("%.2gms", d.Seconds()*1000)
	case d < time.Second:
		return fmt.Sprintf("%dms", d.Milliseconds())
	case d < 10*time.Second:
		return fmt.Sprintf("%.1fs", d.Seconds())
	case d < 2*time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < 2*time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d < 2*day:
		return fmt.Sprintf("%dh", d/time.Hour)
	}
	return fmt.Sprintf("%dd", d/day)
}
