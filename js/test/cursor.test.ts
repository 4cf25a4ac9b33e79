import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { test } from 'node:test'
import { crc32 } from 'node:zlib'
import { Position } from '../src/cursor.ts'
import { bigEndian, concat, utf8 } from '../src/wire/bytes.ts'
import { sourceId } from '../src/wire/names.ts'

const topic = utf8('chat')
const sample = new Uint8Array(readFileSync(new URL('../../internal/cursor/testdata/version1.cursor', import.meta.url)))
const sealed = (body: Uint8Array): Uint8Array => concat(body, bigEndian(4, crc32(body)))

await test("Go's sample cursor decodes, and encodes to the same bytes", () => {
  const position = Position.decode(topic, sample)
  assert([...position.marks].length > 0)
  assert.deepEqual(position.encode(), sample)
})

await test('a bad cursor is refused with its cause', () => {
  const body = sample.subarray(0, -4)
  const refusal = (bytes: Uint8Array, message: RegExp, name = topic): void => {
    assert.throws(() => Position.decode(name, bytes), { name: 'CursorError', message })
  }
  refusal(utf8('{"not": "a cursor"}'), /is no cursor/)
  refusal(sample.with(20, 0xff), /checksum/)
  refusal(sealed(body.with(4, 2)), /version 2/)
  refusal(sample, /another topic's/, utf8('other'))
  refusal(sealed(body.subarray(0, 20)), /damaged/)
  refusal(sealed(body.subarray(0, -1)), /damaged/)
  refusal(sealed(concat(body, body.subarray(37))), /damaged/)
})

await test('a cursor lists at most 1024 publishers, and says when that has cost it exactness', () => {
  const start = Date.now()
  const position = new Position(topic, start)
  for (let epoch = 1n; epoch <= 1025n; epoch++) {
    assert(!position.isCut)
    position.advance({ source: sourceId(Uint8Array.of(0, 0), epoch), seq: 1n, born: start })
  }
  const resumed = Position.decode(topic, position.encode())
  assert.equal([...resumed.marks].length, 1024)
  assert(resumed.isCut && resumed.since > start)
})
