// One test's topic: its Go processes, its tabs, and all that has been said in it.
import assert from 'node:assert/strict'
import { createInterface } from 'node:readline'
import type { TestContext } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'

import type { BrowserContext } from 'playwright-core'

import { Member } from '../member.ts'
import { type Said, Tab } from './tab.ts'
import { eventually } from './waiting.ts'

export const anyWebSocketPort = '/ip4/127.0.0.1/tcp/0/ws'
/** Pages cannot dial this, so a member that listens here is never one of theirs. */
export const anyTCPPort = '/ip4/127.0.0.1/tcp/0'

export const idOf = (address: string): string => address.replace(/.*\/p2p\//, '')

export interface Speaker {
  id(): Promise<string>
  say(text: string): Promise<void>
}

/** What gossip sub --json prints. */
interface Printed {
  type: string
  from: string
  data?: string
  peer?: string
}

/** A running gossip sub: a member that tells what it gets. */
export class Reader {
  readonly member: Member
  readonly events: Printed[] = []

  constructor(member: Member) {
    this.member = member
    createInterface(member.process.stdout).on('line', (line) => this.events.push(JSON.parse(line) as Printed))
  }

  said(): Said {
    const said: Said = {}
    for (const { type, from, data = '' } of this.events) {
      if (type === 'message') (said[from] ??= []).push(data)
    }
    return said
  }

  async expectSaid(want: Said): Promise<void> {
    await eventually(() => { assert.deepEqual(this.said(), want) })
    assert.deepEqual(this.events.filter(({ type }) => type === 'gap'), [])
  }

  async expectEvent(type: 'neighbor_up' | 'neighbor_down', peer: string): Promise<void> {
    await eventually(() => { assert.ok(this.events.some((event) => event.type === type && event.peer === peer), `no ${type} of ${peer}`) })
  }
}

export class Room {
  readonly said: Said = {}
  readonly #context: BrowserContext
  readonly #site: string
  readonly #program: string
  readonly #tabs: Tab[] = []
  readonly #members: Member[] = []
  readonly #log: string[] = []
  /** The WebSocket URLs of members that were stopped. Chromium itself logs each failure to connect. */
  readonly #gone: string[] = []

  constructor(context: BrowserContext, site: string, program: string) {
    this.#context = context
    this.#site = site
    this.#program = program
  }

  /** Runs a test, which fails too if a tab has logged an error, and ends all that it started. */
  async run(t: TestContext, test: (room: Room) => Promise<void>): Promise<void> {
    try {
      await test(this)
      const errors = this.#tabs.flatMap((tab) => tab.errors)
      assert.deepEqual(errors.filter((error) => !this.#gone.some((url) => error.startsWith(`WebSocket connection to '${url}' failed`))), [])
    } catch (error) {
      for (const line of [...this.#log, ...this.#tabs.flatMap((tab) => tab.errors)]) t.diagnostic(line)
      throw error
    } finally {
      await Promise.all([this.#context.close(), ...this.#members.map((member) => member.stop('SIGKILL'))])
    }
  }

  #start(subcommand: string, flags: string[]): Member {
    const member = new Member(this.#program, [subcommand, 'lobby', ...flags], (line) => this.#log.push(`${subcommand}: ${line}`))
    this.#members.push(member)
    return member
  }

  async startReader(listen: string, ...flags: string[]): Promise<[Reader, address: string]> {
    const reader = new Reader(this.#start('sub', ['--json', '--listen', listen, ...flags]))
    return [reader, await reader.member.address]
  }

  /** Returns a gossip pub that has a speaker's lines as its stdin. */
  startSpeaker(peer: string): Speaker & { write(bytes: Uint8Array): void } {
    const { address, process } = this.#start('pub', ['--peer', peer, '--listen', anyTCPPort, '--wait', '1m'])
    return {
      id: async () => idOf(await address),
      say: (text) => new Promise((resolve) => process.stdin.write(`${text}\n`, () => { resolve() })),
      write: (bytes) => process.stdin.write(bytes),
    }
  }

  async kill({ member }: Reader): Promise<void> {
    const port = /tcp\/(\d+)/.exec(await member.address)?.[1]
    this.#gone.push(`ws://127.0.0.1:${String(port)}/`)
    await member.stop('SIGKILL')
  }

  url(...peers: string[]): string {
    return `${this.#site}?${new URLSearchParams(peers.map((peer) => ['peer', peer])).toString()}`
  }

  /** Opens a tab. All of a room's tabs are of one browser profile. */
  async open(url: string): Promise<Tab> {
    const tab = new Tab(await this.#context.newPage())
    this.#tabs.push(tab)
    await tab.page.goto(url)
    return tab
  }

  async openConnected(...peers: string[]): Promise<Tab> {
    const tab = await this.open(this.url(...peers))
    await tab.expectStatus('Connected to 1 member')
    return tab
  }

  /** Has each speaker say its next numbered line, and notes that in said. */
  async round(...speakers: Speaker[]): Promise<void> {
    await Promise.all(speakers.map(async (speaker) => {
      const lines = (this.said[await speaker.id()] ??= [])
      const text = `line ${lines.length + 1}`
      lines.push(text)
      await speaker.say(text)
    }))
  }

  /** Keeps the speakers talking from before an upset until after it. */
  async talkThrough(speakers: Speaker[], upset: () => Promise<void>): Promise<void> {
    const rounds = async (count: number, over = () => false): Promise<void> => {
      for (let i = 0; i < count && !over(); i++) {
        await this.round(...speakers)
        await sleep(20) // a pace, not a wait
      }
    }
    await rounds(5)
    let over = false
    // The count keeps a slow run within the number of lines that a page lets wait.
    await Promise.all([rounds(40, () => over), upset().finally(() => (over = true))])
    await rounds(5)
  }

  async expectAllHaveAll(...listeners: (Tab | Reader)[]): Promise<void> {
    await Promise.all(listeners.map((listener) => listener.expectSaid(this.said)))
  }
}
