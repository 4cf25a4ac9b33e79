package wire

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
)

var errGarbled = errors.New("garbled frame")

// ReadStripped reads a frame without ever holding it whole. The frame that it returns
// has stubs for all of a batch's payloads beyond the first keep bytes.
func ReadStripped(from io.Reader, size, keep int) ([]byte, error) {
	frame, rest := new(bytes.Buffer), &io.LimitedReader{R: from, N: int64(size)}
	r := bufio.NewReader(rest)
	for rest.N > 0 || r.Buffered() > 0 {
		tag, err := binary.ReadUvarint(r)
		if err != nil {
			return nil, errGarbled
		}
		field, kind := protowire.DecodeTag(tag)
		var value, length uint64 // the varint after the tag, and the bytes after that
		switch kind {
		case protowire.VarintType, protowire.BytesType:
			if value, err = binary.ReadUvarint(r); kind == protowire.BytesType {
				length = value
			}
		case protowire.Fixed32Type:
			length = 4
		case protowire.Fixed64Type:
			length = 8
		default:
			err = errGarbled
		}
		if err != nil || length > uint64(size) {
			return nil, errGarbled
		}
		var content io.Reader = r
		if field == bodyField && kind == protowire.BytesType {
			body, err := batch.ReadStripped(r, int(length), keep)
			if err != nil {
				return nil, err
			}
			content, value, length = bytes.NewReader(body), uint64(len(body)), uint64(len(body))
		}
		if frame.Len()+int(length) > frameOverhead+keep {
			return nil, errors.New("frame has more than a batch's payloads can explain")
		}
		if frame.Write(binary.AppendUvarint(nil, tag)); kind == protowire.VarintType || kind == protowire.BytesType {
			frame.Write(binary.AppendUvarint(nil, value))
		}
		if _, err := io.CopyN(frame, content, int64(length)); err != nil {
			return nil, errGarbled
		}
	}
	return frame.Bytes(), nil
}
