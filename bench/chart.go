package main

import (
	"fmt"
	"html"
	"strings"
)

// The chart's layout, in pixels.
const (
	chartWidth = 920
	margin     = 20
	barsLeft   = 480
	longestBar = 270
	barHeight  = 12
	rowHeight  = 34

	ourColor       = "#0b6fb8"
	gossipsubColor = "#e2a03f"
)

// chart draws ours against gossipsub as SVG. The rows differ by orders of
// magnitude, so each has a linear scale of its own that starts at zero. It
// returns false if no row has both figures.
func chart(results []result) (string, bool) {
	c := &canvas{y: margin}
	c.legend(barsLeft, ourColor, "go-libp2p-gossip")
	c.legend(barsLeft+150, gossipsubColor, "gossipsub, best without loss")
	c.text(margin, c.y+10, `fill="#57606a"`, "Every message signed. Medians. Each row has its own scale.")
	c.y += barHeight

	var drawn *table
	for _, tb := range tables {
		for r, rw := range tb.rows(results) {
			ratio, ok := r.ratio(kindGossipsub, rw)
			if !ok || !tb.charted {
				continue
			}
			if drawn != tb {
				c.heading(tb)
				drawn = tb
			}
			c.pair(rw, r.best(kindOurs, rw).median(rw.metric), r.best(kindGossipsub, rw).median(rw.metric), ratio.median)
		}
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" `+
		`font-family="Helvetica, Arial, sans-serif" font-size="12" fill="#1f2328" role="img">
<title>go-libp2p-gossip against gossipsub</title>
<rect width="100%%" height="100%%" fill="#fff"/>
%[3]s</svg>
`, chartWidth, c.y+margin/2, &c.body), drawn != nil
}

// A canvas is filled from the top down.
type canvas struct {
	body strings.Builder
	y    int
}

func (c *canvas) text(x, y int, attributes, text string) {
	fmt.Fprintf(&c.body, "<text x=\"%d\" y=\"%d\" %s>%s</text>\n", x, y, attributes, html.EscapeString(text))
}

func (c *canvas) rect(x, y, width, height int, color string) {
	fmt.Fprintf(&c.body, "<rect x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\" fill=\"%s\"/>\n", x, y, width, height, color)
}

// bar draws a bar with a label after its end.
func (c *canvas) bar(x, y, width int, color, label string) {
	c.rect(x, y, width, barHeight, color)
	c.text(x+width+6, y+10, `font-size="11"`, label)
}

func (c *canvas) legend(x int, color, name string) { c.bar(x, c.y, barHeight, color, name) }

func (c *canvas) heading(tb *table) {
	better := "shorter is better"
	if tb.higherIsBetter {
		better = "longer is better"
	}
	c.y += 26
	c.text(margin, c.y, `font-size="14" font-weight="bold"`, tb.title)
	c.text(barsLeft, c.y, `fill="#57606a"`, better)
	c.text(chartWidth-margin, c.y, `fill="#57606a" text-anchor="end"`, "ratio")
	c.rect(margin, c.y+6, chartWidth-2*margin, 1, "#d0d7de")
	c.y += 16
}

func (c *canvas) pair(rw row, our, theirs, ratio float64) {
	width := func(value float64) int { return max(1, int(longestBar*value/max(our, theirs))) }
	c.text(margin, c.y+17, `text-anchor="start"`, rw.title)
	c.bar(barsLeft, c.y, width(our), ourColor, rw.unit(our))
	c.bar(barsLeft, c.y+barHeight+1, width(theirs), gossipsubColor, rw.unit(theirs))
	c.text(chartWidth-margin, c.y+17, `font-size="14" font-weight="bold" text-anchor="end"`, times(ratio))
	c.y += rowHeight
}
