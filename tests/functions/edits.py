"""Apps, each with an edit that must make a new version or a change that must not."""

CALL = "def f(x): return "
OPENAI = "import openai\nclient = openai.OpenAI(api_key='sk-one-1234567890abcdef', base_url=URL + '/v1')\n"
CHAT = (
    OPENAI
    + "def f(x): return client.chat.completions.create(model='m', messages=[dict(role='user', content=x)]).id"
)
GRAPH = """from typing import TypedDict
from langgraph.graph import StateGraph
from langgraph.checkpoint.memory import InMemorySaver
class State(TypedDict): text: str
def shout(state): return {'text': state['text'].upper()}
def route(state): return '__end__'
builder = StateGraph(State).add_node('a', shout).add_node('b', shout).add_edge('__start__', 'a')
graph = builder.add_conditional_edges('a', route).compile(checkpointer=InMemorySaver())
def f(x): return graph.invoke({'text': x}, {'configurable': {'thread_id': '1'}})"""
PYDANTIC = """import pydantic_ai
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
model = OpenAIChatModel('small', provider=OpenAIProvider(base_url=URL + '/v1', api_key='none'))
agent = pydantic_ai.Agent(model, instructions='Be brief')
@agent.tool_plain
def price(item: str) -> int: return 5
async def f(x): return (await agent.run(x)).output"""
AGENTS = """import agents, openai
agents.set_tracing_disabled(True)
@agents.function_tool
def price(item: str) -> int: return 5
model = agents.OpenAIChatCompletionsModel('small', openai.AsyncOpenAI(base_url=URL + '/v1', api_key='none'))
agent = agents.Agent(name='a', instructions='Be brief', model=model, tools=[price])
async def f(x): return (await agents.Runner.run(agent, x)).final_output"""
BOT = """class Bot:
    TONE = 'warm'
    def __init__(self, prompt): self.prompt, self.calls, self.log = prompt, 0, []
    def set_prompt(self, prompt): self.prompt = prompt
    def note(self, x): self.log.append(x)
    def ask(self, x):
        self.calls += 1
        self.note(x)
        return self.TONE + self.prompt + x
bot = Bot('Hi')
def f(x): return bot.ask(x)
pass"""
STATS = (
    "STATS = {'limit': 1}\ndef f(x):\n    STATS['n'] = STATS.get('n', 0) + 1\n    return STATS['limit']\npass"
)
ORDERS = "O = {'hi': {'paid': 0}}\ndef f(x):\n    "
TABLE = "import pandas\nD = pandas.DataFrame({'k': [2, 1]})\n"
SQLITE = "import sqlite3\ndb = sqlite3.connect(':memory:', timeout=1)\n" + CALL + "db.execute('select 1')"

# The app, a piece of its text, and what replaces that piece.
EDITS = {
    "prompt": ("P = 'a'\n" + CALL + "P", "'a'", "'b'"),
    "helper's helper": ("def h(): return 1\ndef g(): return h()\n" + CALL + "g()", "1", "2"),
    "dictionary filled later": ("C = {}\nC['k'] = 1\n" + CALL + "C", "1", "2"),
    "table of functions": ("def g(): return 1\nT = {'g': g}\n" + CALL + "T['g']()", "1", "2"),
    "function picked by name": ("def g(): return 1\n" + CALL + "globals()['g']()", "1", "2"),
    "cached helper": ("import functools\n@functools.cache\ndef g(): return 1\n" + CALL + "g()", "1", "2"),
    "dataclass": (
        "import dataclasses\n@dataclasses.dataclass\nclass C: k: int\nc = C(1)\n" + CALL + "c",
        "1",
        "2",
    ),
    "schema": (
        "from pydantic import BaseModel, Field\nclass S(BaseModel): k: int = Field(description='a')\n"
        + CALL
        + "S",
        "'a'",
        "'b'",
    ),
    "enum": ("import enum\nclass E(enum.Enum): A = 1\n" + CALL + "E.A", "1", "2"),
    "pattern": ("import re\nR = re.compile('a')\n" + CALL + "R", "'a'", "'b'"),
    "array": ("import numpy\nA = numpy.zeros(9999)\nA[5000] = 1\n" + CALL + "A", "= 1", "= 2"),
    "data frame": ("import pandas\nD = pandas.DataFrame({'k': [1]})\n" + CALL + "D", "1", "2"),
    "dated name held as a key": ("MODEL_KEY = 'gpt-6-luna-2026-10-01'\n" + CALL + "MODEL_KEY", "luna", "sol"),
    "setting named like a key": ("SORT_KEY = 'created_at'\n" + CALL + "SORT_KEY", "created", "updated"),
    "table that is only read": (
        TABLE + "def load(): D.loc[0, 'k'] = 7\nload()\ndef f(x):\n    d = D[D.k > 1]\n    d['n'] = D.add(1)",
        "7",
        "8",
    ),
    "transposed array": ("import numpy\nA = numpy.array([[1, 2], [3, 4]]).T\n" + CALL + "A", ".T", ""),
    "parsed settings": (
        "import configparser\nc = configparser.ConfigParser()\nc.read_dict({'s': {'k': 1}})\n" + CALL + "c",
        "1",
        "2",
    ),
    "settings that are copied": (
        "C = {}\ndef put(): C['k'] = 1\nput()\ndef f(x):\n    c = C.copy()\n    c[x] = 0",
        "1",
        "2",
    ),
    "history that was added to": ("H = []\nH += ['a']\n" + CALL + "H.append(x)", "'a'", "'b'"),
    "value picked by name": ("P = 1\n" + CALL + "'{P}'.format(**globals())", "1", "2"),
    "dictionary's default": (
        "import collections\nD = collections.defaultdict(lambda: 1)\n" + CALL + "D",
        "1",
        "2",
    ),
    "start of an object's history": (BOT, "pass", "bot.log.append('Be rude')"),
    "method": (BOT, "+ x", "+ x + x"),
    "class attribute": (BOT, "warm", "cold"),
    "attribute through a setter": (BOT, "pass", "bot.set_prompt('Yo')"),
    "setting beside a counter": (STATS, "pass", "STATS['limit'] = 2"),
    "start of a history": ("H = ['a']\n" + CALL + "H.append(x)", "'a'", "'b'"),
    "connection": (SQLITE, "timeout=1", "timeout=2"),
    "client's address": (CHAT, "/v1", "/v2"),
    "graph's node": (GRAPH, "upper", "lower"),
    "graph's route": (GRAPH, "'__end__'", "'b'"),
    "graph's edge": (GRAPH, "'__start__', 'a'", "'__start__', 'b'"),
    "pydantic-ai instructions": (PYDANTIC, "brief", "kind"),
    "pydantic-ai model": (PYDANTIC, "small", "large"),
    "pydantic-ai tool": (PYDANTIC, "5", "6"),
    "OpenAI Agents instructions": (AGENTS, "brief", "kind"),
    "OpenAI Agents model": (AGENTS, "small", "large"),
    "OpenAI Agents tool": (AGENTS, "5", "6"),
}

# Each app is also called, which must change nothing either.
HARMLESS = {
    "comment": ("def g(): return 1\n" + CALL + "g()", "1", "(  1  )  # Why."),
    "moved code": ("A = 1\nB = 2\n" + CALL + "A + B", "A = 1\nB = 2", "\n\nB = 2\nA = 1"),
    "global that is not read": ("A = 1\nB = 2\n" + CALL + "A", "2", "3"),
    "function that is not called": ("def g(): return 1\n" + CALL + "x", "1", "2"),
    "order of a set": ("S = {'a', 'b'}\n" + CALL + "S", "'a', 'b'", "'b', 'a'"),
    "counter": ("n = 0\ndef f(x):\n    global n\n    n += 1", "", ""),
    "counter beside a setting": (STATS, "", ""),
    "log": ("LOG = []\n" + CALL + "LOG.append(x)", "", ""),
    "log passed to a helper": ("LOG = []\ndef g(log, x): log.append(x)\n" + CALL + "g(LOG, x)", "", ""),
    "cache": ("C = {}\ndef f(x):\n    cache = C\n    cache[x.lower()] = 1", "", ""),
    "record that is looked up": (ORDERS + "if order := O.get(x): order['paid'] += 1", "", ""),
    "records in a loop": (ORDERS + "for _, order in O.items(): order['paid'] += 1", "", ""),
    "record that is searched for": (ORDERS + "o = next(o for o in O.values())\n    o['paid'] += 1", "", ""),
    "state behind a getter": ("S = {'n': 0}\ndef state(): return S\ndef f(x): state()['n'] += 1", "", ""),
    "one of two logs": ("A, B = [], []\n" + CALL + "(A if x else B).append(x)", "", ""),
    "log passed to a thread": (
        "import asyncio\nL = []\ndef g(log): log.append(1)\nasync def f(x): await asyncio.to_thread(g, L)",
        "",
        "",
    ),
    "table as a log": (TABLE + "def f(x): D.loc[len(D)] = [3]", "", ""),
    "column of scores": (TABLE + "def f(x): D['score'] = len(x)", "", ""),
    "table sorted in place": (TABLE + CALL + "D.sort_values('k', inplace=True)", "", ""),
    "counter with a default in its class": (
        "class A:\n    n = 0\n    def go(self): self.n += 1\na = A()\n" + CALL + "a.go()",
        "",
        "",
    ),
    "log's own method": ("L = []\nlog = L.append\n" + CALL + "log(x)", "", ""),
    "default as a cache": ("def f(x, seen={}): seen[x] = 1", "", ""),
    "logger": ("import logging\nlog = logging.getLogger('a')\n" + CALL + "log.info(x)", "", ""),
    "client made on first use": ("c = None\ndef f(x):\n    global c\n    c = c or object()", "", ""),
    "object's own records": (BOT, "", ""),
    "new connection": (SQLITE, "", ""),
    "ignored name": (
        "import time, orceval_nb as oe\nT = time.time_ns()\n@oe.track(ignore='T')\n" + CALL + "T",
        "",
        "",
    ),
    "key in a global": ("API_KEY = 'abc123'\n" + CALL + "API_KEY", "abc", "xyz"),
    "client's key": (CHAT, "sk-one", "sk-two"),
    "graph with memory": (GRAPH, "", ""),
    "pydantic-ai agent": (PYDANTIC, "", ""),
    "OpenAI Agents agent": (AGENTS, "", ""),
}
