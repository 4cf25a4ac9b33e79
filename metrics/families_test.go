package metrics

import (
	"reflect"
	"strings"
	"testing"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
)

// checkFields sets each number in S in turn. Exactly one series must show it,
// and that series must be named after the field.
func checkFields[S any](t *testing.T, families []family[S], pass func(S) S) {
	var stats S
	var visit func(v reflect.Value)
	visit = func(v reflect.Value) {
		for field, value := range v.Fields() {
			switch value.Kind() {
			case reflect.Struct:
				visit(value)
			case reflect.Map: // PerTopic has its own families
			default:
				value.Set(reflect.ValueOf(7).Convert(field.Type))
				var shown []string
				for _, s := range describe(families, "") {
					if s.value(pass(stats)) == 7 {
						shown = append(shown, strings.ReplaceAll(s.desc.String(), "_", ""))
					}
				}
				if len(shown) != 1 || !strings.Contains(shown[0], strings.ToLower(field.Name)) {
					t.Errorf("%s is shown by %v", field.Name, shown)
				}
				value.SetZero()
			}
		}
	}
	visit(reflect.ValueOf(&stats).Elem())
}

func TestEveryStatisticHasItsOwnSeries(t *testing.T) {
	checkFields(t, nodeFamilies, func(s gossip.Stats) gossip.Stats { return s })
	checkFields(t, topicFamilies, func(s gossip.TopicStats) gossip.TopicStats {
		return newTopicTotals().update(map[string]gossip.TopicStats{"news": s})["news"]
	})
}
