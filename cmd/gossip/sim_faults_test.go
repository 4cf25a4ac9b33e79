package main

import "testing"

func TestSimCountsOnlyTheHonestNodesThatAnOutageSpares(t *testing.T) {
	p := launch(t, "sim", "--nodes", "10", "--messages", "1", "--outage", "--hostile", "0.2", "--attack", "mute", "--arrival", "turn").exits(0, "under attack\n")
	p.stdout.await(t, `nodes +10, of which 8 stayed .*\nhostile +2 more`)
}

func TestSimNamesAnAttackThatCannotWork(t *testing.T) {
	launch(t, "sim", "--attack", "strip").exits(exitUsage, "need --hostile").printed("")
	launch(t, "sim", "--hostile", "1", "--arrival", "soon").exits(exitUsage, `arrival is "soon"`).printed("")
}
