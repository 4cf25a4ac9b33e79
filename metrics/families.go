package metrics

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
)

// family is one metric, read from statistics of type S. It is a counter if its
// name ends in _total, else a gauge.
type family[S any] struct {
	name, help string
	value      func(S) float64

	// Instead of value, a label and the reader for each of its values.
	label  string
	values map[string]func(S) float64
}

var nodeFamilies = []family[gossip.Stats]{{
	name: "topics", help: "Topics that the node is in.",
	value: func(s gossip.Stats) float64 { return float64(s.Topics) },
}, {
	name: "streams", help: "Open streams, one for each peer.",
	value: func(s gossip.Stats) float64 { return float64(s.Streams) },
}, {
	name: "queued_bytes", help: "Bytes waiting to be written to peers.",
	value: func(s gossip.Stats) float64 { return float64(s.QueuedBytes) },
}, {
	name: "history_bytes", help: "Bytes held in the histories of all topics.",
	value: func(s gossip.Stats) float64 { return float64(s.HistoryBytes) },
}, {
	name: "duplicates_total", help: "Payloads received again.",
	value: func(s gossip.Stats) float64 { return float64(s.Duplicates) },
}, {
	name: "scrubbed_total", help: "Entries dropped from the queues of peers.",
	value: func(s gossip.Stats) float64 { return float64(s.Scrubbed) },
}, {
	name: "streams_ended_total", help: "Streams that have ended, by cause.",
	label: "cause", values: map[string]func(gossip.Stats) float64{
		"graceful": func(s gossip.Stats) float64 { return float64(s.StreamsEnded.Graceful) },
		"failed":   func(s gossip.Stats) float64 { return float64(s.StreamsEnded.Failed) },
		"stalled":  func(s gossip.Stats) float64 { return float64(s.StreamsEnded.Stalled) },
		"violated": func(s gossip.Stats) float64 { return float64(s.StreamsEnded.Violated) },
		"replaced": func(s gossip.Stats) float64 { return float64(s.StreamsEnded.Replaced) },
		"aborted":  func(s gossip.Stats) float64 { return float64(s.StreamsEnded.Aborted) },
	},
}, {
	name: "dials_total", help: "Dials that did not simply succeed, by outcome.",
	label: "outcome", values: map[string]func(gossip.Stats) float64{
		"failed":   func(s gossip.Stats) float64 { return float64(s.Dials.Failed) },
		"probed":   func(s gossip.Stats) float64 { return float64(s.Dials.Probed) },
		"deferred": func(s gossip.Stats) float64 { return float64(s.Dials.Deferred) },
		"withheld": func(s gossip.Stats) float64 { return float64(s.Dials.Withheld) },
	},
}, {
	name: "warnings_total", help: "Troubles for the operator to look into, by kind.",
	label: "kind", values: map[string]func(gossip.Stats) float64{
		"violations":   func(s gossip.Stats) float64 { return float64(s.Warnings.Violations) },
		"resources":    func(s gossip.Stats) float64 { return float64(s.Warnings.Resources) },
		"limited":      func(s gossip.Stats) float64 { return float64(s.Warnings.Limited) },
		"duplicate_id": func(s gossip.Stats) float64 { return float64(s.Warnings.DuplicateID) },
		"discovery":    func(s gossip.Stats) float64 { return float64(s.Warnings.Discovery) },
		"store":        func(s gossip.Stats) float64 { return float64(s.Warnings.Store) },
		"record":       func(s gossip.Stats) float64 { return float64(s.Warnings.Record) },
	},
}}

var topicFamilies = []family[gossip.TopicStats]{{
	name: "topic_neighbors", help: "Neighbours in the topic.",
	value: func(s gossip.TopicStats) float64 { return float64(s.Neighbors) },
}, {
	name: "topic_clients", help: "Neighbours that are clients or only publish.",
	value: func(s gossip.TopicStats) float64 { return float64(s.Clients) },
}, {
	name: "topic_servers", help: "Neighbours that serve this node as their client.",
	value: func(s gossip.TopicStats) float64 { return float64(s.Servers) },
}, {
	name: "topic_history_bytes", help: "Bytes held in the topic's history.",
	value: func(s gossip.TopicStats) float64 { return float64(s.HistoryBytes) },
}, {
	name: "topic_published_total", help: "Messages that this node published.",
	value: func(s gossip.TopicStats) float64 { return float64(s.Published) },
}, {
	name: "topic_delivered_total", help: "Messages accepted from other publishers.",
	value: func(s gossip.TopicStats) float64 { return float64(s.Delivered) },
}, {
	name: "topic_copies_total", help: "Payloads received, duplicates included.",
	value: func(s gossip.TopicStats) float64 { return float64(s.Copies) },
}, {
	name: "topic_repairs_total", help: "Payloads that had to be asked for.",
	value: func(s gossip.TopicStats) float64 { return float64(s.Repairs) },
}, {
	name: "topic_fetched_total", help: "Messages read from keepers' stores, our own included.",
	value: func(s gossip.TopicStats) float64 { return float64(s.Fetched) },
}, {
	name: "topic_gap_messages_total", help: "Messages counted in gaps, by reason.",
	label: "reason", values: map[string]func(gossip.TopicStats) float64{
		"lagged":   func(s gossip.TopicStats) float64 { return float64(s.Lagged) },
		"expired":  func(s gossip.TopicStats) float64 { return float64(s.Expired) },
		"rejected": func(s gossip.TopicStats) float64 { return float64(s.Rejected) },
	},
}, {
	name: "topic_uncertain_gaps_total", help: "Gaps whose messages cannot be counted, and may be none.",
	value: func(s gossip.TopicStats) float64 { return float64(s.Uncertain) },
}, {
	name: "topic_doubted_neighbors", help: "Neighbours whose standing is below a stranger's.",
	value: func(s gossip.TopicStats) float64 { return float64(s.Doubted) },
}, {
	name: "topic_shunned_peers", help: "Peers that get no link, and whose messages are rejected.",
	value: func(s gossip.TopicStats) float64 { return float64(s.Shunned) },
}, {
	name: "topic_deferred_messages", help: "Messages that the validator cannot judge yet.",
	value: func(s gossip.TopicStats) float64 { return float64(s.Deferred) },
}, {
	name: "topic_withheld_messages_total", help: "Messages that this node kept from its readers, by reason.",
	label: "reason", values: map[string]func(gossip.TopicStats) float64{
		"invalid": func(s gossip.TopicStats) float64 { return float64(s.Invalid) },
		"excess":  func(s gossip.TopicStats) float64 { return float64(s.Excess) },
		"repeats": func(s gossip.TopicStats) float64 { return float64(s.Repeats) },
	},
}, {
	name: "topic_unconfirmed_messages", help: "Messages of this node that wait for a confirmation.",
	value: func(s gossip.TopicStats) float64 { return float64(s.Unconfirmed) },
}, {
	name: "topic_undelivered_total", help: "Messages of this node that were refused or given up.",
	value: func(s gossip.TopicStats) float64 { return float64(s.Undelivered) },
}, {
	name: "topic_unread_bytes", help: "Bytes that wait for the subscription that is furthest behind.",
	value: func(s gossip.TopicStats) float64 { return float64(s.UnreadBytes) },
}, {
	name: "topic_turned_away_total", help: "Links refused or ended for want of room for a client, or on an address.",
	value: func(s gossip.TopicStats) float64 { return float64(s.TurnedAway) },
}, {
	name: "topic_pieces_received_total", help: "Pieces of large messages that this node pulled.",
	value: func(s gossip.TopicStats) float64 { return float64(s.PiecesReceived) },
}, {
	name: "topic_pieces_served_total", help: "Pieces of large messages that this node supplied.",
	value: func(s gossip.TopicStats) float64 { return float64(s.PiecesServed) },
}, {
	name: "topic_keepers", help: "Other members that are known to retain the topic.",
	value: func(s gossip.TopicStats) float64 { return float64(s.Keepers) },
}, {
	name: "topic_stored_bytes", help: "Bytes that this node retains of the topic.",
	value: func(s gossip.TopicStats) float64 { return float64(s.StoredBytes) },
}, {
	name: "topic_store_failing", help: "1 while writes to the store fail or hang.",
	value: func(s gossip.TopicStats) float64 {
		if s.StoreFailing {
			return 1
		}
		return 0
	},
}}

// series is a family with every label but the topic filled in.
type series[S any] struct {
	desc  *prometheus.Desc
	kind  prometheus.ValueType
	value func(S) float64
}

func describe[S any](families []family[S], node string, variable ...string) []series[S] {
	var all []series[S]
	for _, f := range families {
		kind := prometheus.GaugeValue
		if strings.HasSuffix(f.name, "_total") {
			kind = prometheus.CounterValue
		}
		add := func(value func(S) float64, labels prometheus.Labels) {
			labels["gossip_node"] = node
			all = append(all, series[S]{prometheus.NewDesc("libp2p_gossip_"+f.name, f.help, variable, labels), kind, value})
		}
		if f.value != nil {
			add(f.value, prometheus.Labels{})
		}
		for labelValue, value := range f.values {
			add(value, prometheus.Labels{f.label: labelValue})
		}
	}
	return all
}

func (s series[S]) metric(value float64, labels ...string) prometheus.Metric {
	m, err := prometheus.NewConstMetric(s.desc, s.kind, value, labels...)
	if err != nil {
		return prometheus.NewInvalidMetric(s.desc, err)
	}
	return m
}
