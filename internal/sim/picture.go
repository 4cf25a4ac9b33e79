package sim

import (
	"fmt"
	"math"
	"strings"
)

// A Picture is an overlay, and one publisher's tree on it.
type Picture struct {
	Root   int      // the publisher
	Parent []int    // of each node; -1 for the root and for nodes off the tree
	Links  [][2]int // all of the overlay's, each once
}

func (w *world) picture(publisher *node) Picture {
	members := w.members()
	place := make(map[*node]int, len(members))
	for i, n := range members {
		place[n] = i
	}
	p := Picture{Root: place[publisher], Parent: make([]int, len(members))}
	for i, n := range members {
		p.Parent[i] = -1
		parent := n.topic.Parent(publisher.source())
		for _, id := range n.neighbors {
			j, ok := place[w.current[id]]
			if ok && id == parent {
				p.Parent[i] = j
			}
			if ok && i < j {
				p.Links = append(p.Links, [2]int{i, j})
			}
		}
	}
	return p
}

// A spot is a node's place in a drawing of rings around the root.
type spot struct {
	ring  int     // its hops from the root
	angle float64 // in turns
	stray bool    // it is off the tree
}

// layout gives each leaf an equal angle, and puts each parent amid its leaves.
// Nodes that are off the tree get a ring of their own.
func (p Picture) layout() (spots []spot, depth, strays int) {
	children := make([][]int, len(p.Parent))
	spots = make([]spot, len(p.Parent))
	for node, parent := range p.Parent {
		if spots[node].stray = true; parent >= 0 {
			children[parent] = append(children[parent], node)
		}
	}
	leaves := 0.0
	var place func(node, ring int)
	place = func(node, ring int) {
		first := leaves
		for _, child := range children[node] {
			place(child, ring+1)
		}
		leaves = max(leaves, first+1)
		spots[node], depth = spot{ring: ring, angle: (first + leaves) / 2}, max(depth, ring)
	}
	place(p.Root, 0)
	for i := range spots {
		if s := &spots[i]; s.stray {
			s.ring, s.angle = depth+1, float64(i)/float64(len(spots))
			strays++
		} else {
			s.angle /= leaves
		}
	}
	return spots, depth, strays
}

const (
	side, radius                                = 760.0, 350.0
	linkColor, treeColor, rootColor, strayColor = "#8c959f", "#0969da", "#e36209", "#cf222e"
)

// SVG draws the picture, with the publisher in the middle and a ring for each hop.
func (p Picture) SVG() []byte {
	spots, depth, strays := p.layout()
	rings := float64(max(1, depth+min(strays, 1)))
	point := func(ring, angle float64) (x, y float64) {
		// Inner rings are spread out, since the middle ones hold most nodes.
		r := radius * math.Pow(ring/rings, 0.8)
		sin, cos := math.Sincos(2 * math.Pi * angle)
		return side/2 + r*sin, side/2 - r*cos
	}
	xy := func(node int) (x, y float64) { return point(float64(spots[node].ring), spots[node].angle) }
	scale := min(1.3, max(0.25, math.Sqrt(100/float64(len(spots)))))

	var svg strings.Builder
	put := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	path := func(style string, links [][2]int) {
		put(`<g fill="none" %s>`, style)
		for _, l := range links {
			x1, y1 := xy(l[0])
			x2, y2 := xy(l[1])
			put(`<path d="M%.1f %.1fL%.1f %.1f"/>`, x1, y1, x2, y2)
		}
		put(`</g>`)
	}
	var tree, rest [][2]int
	for _, l := range p.Links {
		if p.Parent[l[0]] == l[1] || p.Parent[l[1]] == l[0] {
			tree = append(tree, l)
		} else {
			rest = append(rest, l)
		}
	}

	put(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %g %g" font-family="sans-serif" font-size="15">`, side, side+64)
	put(`<title>An overlay of %d nodes, and one publisher's tree</title>`, len(spots))
	put(`<rect width="100%%" height="100%%" fill="#fff"/>`)
	path(fmt.Sprintf(`stroke="%s" stroke-opacity="%.2f" stroke-width="%.2f"`, linkColor, 0.3*scale, scale), rest)
	path(fmt.Sprintf(`stroke="%s" stroke-width="%.2f"`, treeColor, 2*scale), tree)
	for node, s := range spots {
		color, size := treeColor, 5.5*scale
		if node == p.Root {
			color, size = rootColor, 10
		} else if s.stray {
			color = strayColor
		}
		x, y := xy(node)
		put(`<circle cx="%.1f" cy="%.1f" r="%.1f" fill="%s" stroke="#fff" stroke-width="%.2f"/>`, x, y, size, color, scale)
	}

	legend := fmt.Sprintf(`<tspan fill="%s">●</tspan> publisher <tspan dx="20" fill="%s">━</tspan> %d links carry its payloads`+
		` <tspan dx="20" fill="%s">─</tspan> %d carry only hints`, rootColor, treeColor, len(tree), linkColor, len(rest))
	if strays > 0 {
		legend += fmt.Sprintf(` <tspan dx="20" fill="%s">●</tspan> %d off the tree`, strayColor, strays)
	}
	for i, line := range []string{fmt.Sprintf("%d nodes in rings by hops from the publisher, %d at most", len(spots), depth), legend} {
		put(`<text x="%g" y="%g" text-anchor="middle" fill="#24292f">%s</text>`, side/2, side+12+26*float64(i), line)
	}
	put(`</svg>`)
	return []byte(svg.String())
}
