package sim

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
		parent := n.Tree.Parent(publisher.source())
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
