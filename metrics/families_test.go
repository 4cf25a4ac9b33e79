package metrics

import (
	"reflect"
	"strings"
	"testing"
)

// checkFields sets each figure in S in turn. Exactly one series must show it,
// and that series must be named after the field.
func checkFields[S any](t *testing.T, families []family[S]) {
	var stats S
	var visit func(v reflect.Value)
	visit = func(v reflect.Value) {
		for field, value := range v.Fields() {
			switch value.Kind() {
			case reflect.Struct:
				visit(value)
			case reflect.Map: // PerTopic has its own families
			default:
				want := 7.0
				if value.Kind() == reflect.Bool {
					want = 1
					value.SetBool(true)
				} else {
					value.Set(reflect.ValueOf(want).Convert(field.Type))
				}
				var shown []string
				for _, s := range describe(families, "") {
					if s.value(stats) == want {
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
	checkFields(t, nodeFamilies)
	checkFields(t, topicFamilies)
}
