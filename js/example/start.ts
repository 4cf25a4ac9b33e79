// npm run example: serves the chat page beside a Go member, until Ctrl-C.
import { mkdtemp, rm } from 'node:fs/promises'
import type { AddressInfo } from 'node:net'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { parseArgs } from 'node:util'

import { buildCommand, Member } from './member.ts'
import { bundlePage, serve } from './site.ts'

const topic = 'lobby'
const usage = `Usage: npm run example [-- --port PORT]

Serves the chat page on 127.0.0.1, and runs a Go member for it to join.
PORT is the page's: 8080 by default, and 0 for any free one.`

const interrupt = new AbortController()
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) {
  process.on(signal, () => { interrupt.abort() })
}

/** What undoes each step, latest first. */
const undo: (() => unknown)[] = []
try {
  await run(interrupt.signal)
} catch (error) {
  if (!interrupt.signal.aborted) {
    console.error(`example: ${error instanceof Error ? error.message : String(error)}`)
    process.exitCode = 1
  }
} finally {
  for (const step of undo) await step()
}

async function run(signal: AbortSignal): Promise<void> {
  const interrupted = new Promise<0>((resolve) => { signal.addEventListener('abort', () => { resolve(0) }) })
  const { values } = parseArgs({ options: { port: { type: 'string', default: '8080' }, help: { type: 'boolean', short: 'h' } } })
  if (values.help) {
    console.log(usage)
    return
  }
  if (!/^\s*\d+\s*$/.test(values.port) || Number(values.port) > 65535) {
    throw new Error(`--port must be a number from 0 to 65535, not ${JSON.stringify(values.port)}`)
  }

  const site = await bundlePage()
  const server = await serve(site, Number(values.port))
  undo.unshift(() => { server.close().closeAllConnections() })

  console.log('Building the gossip command…')
  const folder = await mkdtemp(join(tmpdir(), 'gossip-example-'))
  undo.unshift(() => rm(folder, { recursive: true, force: true, maxRetries: 3 }))
  const program = await buildCommand(folder, signal)

  const member = new Member(program, ['serve', topic, '--listen', '/ip4/127.0.0.1/tcp/0/ws'], (line) => {
    if (line.startsWith(`${topic}: `) && !signal.aborted) console.log(line)
  })
  undo.unshift(() => member.stop())
  const address = await member.address
  site.set('/peers.txt', `${address}\n`)

  console.log(`
Open this in two tabs:

  http://127.0.0.1:${(server.address() as AddressInfo).port}/

Or join from a terminal, at the root of the clone:

  go run ./cmd/gossip chat ${topic} --peer ${address}

Ctrl-C ends the page's server and the member.
`)
  // Ctrl-C reaches the member too, which may end with 0 before we hear of it.
  const status = await Promise.race([interrupted, member.ended])
  if (status !== 0) throw new Error(`the member ended (${status})`)
}
