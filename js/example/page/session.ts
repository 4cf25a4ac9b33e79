// What a tab keeps across reloads. It is in sessionStorage, so each tab is a speaker of its own.
import { generateKeyPair, privateKeyFromProtobuf, privateKeyToProtobuf } from '@libp2p/crypto/keys'
import type { PrivateKey } from '@libp2p/interface'
import { base64 } from 'multiformats/bases/base64'

const deliveries = ['waiting', 'sending', 'confirmed', 'unconfirmed'] as const
export type Delivery = (typeof deliveries)[number]

export interface Line {
  from: string
  time: number
  text: string
  /** Only our own lines have one. */
  delivery?: Delivery
}

export type Entry = Line | { notice: string }

export interface Session {
  topic: string
  key: PrivateKey
  transcript: Entry[]
  cursor?: Uint8Array
}

/** How long the page before a reload may take to let go of its key, in milliseconds. */
const handover = 2000

const slot = (topic: string): string => `gossip-chat:${topic}`

/** Returns this tab's saved session, or else a new one. */
export async function openSession(topic: string): Promise<Session> {
  const transcript: Entry[] = []
  try {
    const saved = sessionStorage.getItem(slot(topic))
    const session = saved === null ? undefined : parse(topic, saved)
    if (session && (await claim(session.key))) return session
  } catch {
    transcript.push({ notice: 'What this tab had saved cannot be read, so it starts afresh with a new key.' })
  }
  const key = await generateKeyPair('Ed25519')
  await claim(key)
  return { topic, key, transcript }
}

/** Throws if the storage is full or forbidden. */
export function saveSession({ topic, key, transcript, cursor }: Required<Session>): void {
  // If the write fails, an older session must not stay: its waiting lines may have gone out since.
  sessionStorage.removeItem(slot(topic))
  const saved = { key: base64.encode(privateKeyToProtobuf(key)), cursor: base64.encode(cursor), transcript }
  sessionStorage.setItem(slot(topic), JSON.stringify(saved))
}

function parse(topic: string, saved: string): Session {
  const { key, cursor, transcript } = JSON.parse(saved) as Record<string, unknown>
  if (typeof key !== 'string' || typeof cursor !== 'string' || !Array.isArray(transcript) || !transcript.every(isEntry)) {
    throw new TypeError('not a saved session')
  }
  for (const entry of transcript) {
    // It may have arrived, so only its author can decide to send it again.
    if ('text' in entry && entry.delivery === 'sending') entry.delivery = 'unconfirmed'
  }
  return { topic, key: privateKeyFromProtobuf(base64.decode(key)), cursor: base64.decode(cursor), transcript }
}

function isEntry(value: unknown): value is Entry {
  const { notice, from, time, text, delivery } = Object(value) as Record<string, unknown>
  if (notice !== undefined) return typeof notice === 'string'
  const isTime = typeof time === 'number' && !Number.isNaN(new Date(time).getTime())
  return isTime && typeof from === 'string' && typeof text === 'string' && [undefined, ...deliveries].some((known) => known === delivery)
}

// "Duplicate tab" copies the storage, and members refuse a second node with the
// same key. So a page holds a lock on its key for life, and a copy starts afresh.
function claim(key: PrivateKey): Promise<boolean> {
  if (!isSecureContext) return Promise.resolve(true) // which has no locks
  return new Promise((resolve) => {
    navigator.locks
      .request(slot(key.publicKey.toString()), { signal: AbortSignal.timeout(handover) }, () => {
        resolve(true)
        return new Promise(() => undefined)
      })
      .catch(() => { resolve(false) })
  })
}
