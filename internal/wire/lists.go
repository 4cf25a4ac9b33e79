package wire

import (
	"fmt"
	"iter"

	"google.golang.org/protobuf/encoding/protowire"
)

// The repeated fields of gossip.proto, and the fields of Frame that hold them.
const (
	confirmField, refusedField               = 9, 3
	disconnectField, disconnectContactsField = 20, 3
	shuffleField, shuffleContactsField       = 22, 1
)

// checkLists counts a frame's list elements before they are decoded. An element of
// one or two bytes takes up to 24 in memory, so a check afterwards would be too late.
func checkLists(frame []byte) error {
	contacts, bounds := 0, 0
	for kind, message := range fields(frame) {
		if kind != confirmField && kind != disconnectField && kind != shuffleField {
			continue
		}
		for number, value := range fields(message) {
			switch {
			case kind == confirmField && number == refusedField:
				bounds += countVarints(value)
			case kind == disconnectField && number == disconnectContactsField,
				kind == shuffleField && number == shuffleContactsField:
				contacts++
			}
		}
	}
	switch {
	case contacts > MaxContacts:
		return fmt.Errorf("frame has %d contacts, the limit is %d", contacts, MaxContacts)
	case bounds > 2*MaxSpans:
		return fmt.Errorf("confirm has %d spans, the limit is %d", (bounds+1)/2, MaxSpans)
	}
	return nil
}

// fields yields the values of a message's fields, without their lengths. It stops
// at a garbled one, where decoding will too.
func fields(message []byte) iter.Seq2[protowire.Number, []byte] {
	return func(yield func(protowire.Number, []byte) bool) {
		for {
			number, wireType, size := protowire.ConsumeField(message)
			if size < 0 {
				return
			}
			_, tagSize := protowire.ConsumeVarint(message)
			value := message[tagSize:size]
			if wireType == protowire.BytesType {
				value, _ = protowire.ConsumeBytes(value)
			}
			if !yield(number, value) {
				return
			}
			message = message[size:]
		}
	}
}

func countVarints(packed []byte) (n int) {
	for _, b := range packed {
		if b < 0x80 {
			n++
		}
	}
	return n
}
