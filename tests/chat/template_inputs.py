"""The templates and conversations that make_expected.py gives to transformers."""

# Each is rendered with CHATS[1] of tests/tokenizer/inputs.py.
TEMPLATES = [
    # White space.
    "a\n  {% if true %}\n  b\n  {% endif %}\n c \n",
    "a \n {%- if true -%} \n b {%+ endif +%}\n  {%+ if 1 %} {% endif %}c\n\n",
    "  {# note #}\nx {#- note -#} y{##}z {#-#} {{ 1 }}\n  {{- 2 -}}  \n3 {{ 4 }} {% if 1 %}5{% endif %}",
    "a\r\n{% if true %}\r\nb{{ 'c\r\nd' }}{% endif %}\re\r\n",
    "{ {{ '}}' }} {{ {'a': {'b': 1}}}} %} { % #}",
    # Literals and printing.
    r"""{{ 'a\n\t\\\'\x41\u00e9\U0001F600\101\q' "b" }}""",
    "{{ none }} {{ True }} {{ 1.0 }} {{ 1e16 }} {{ 0.00001 }} {{ 2.5e3 }} {{ missing }}|{{ 1 if 0 }}",
    r"""{{ [1, "it's", '"\'', 'é\n\x00\xa0\u200b', none, {'k': [false]}, [],] }}""",
    "{{ messages }} {{ tools }} {{ documents }} {{ bos_token }} {{ enable_thinking is defined }}",
    # Operators.
    "{{ 1 + 2 * 3 - -4 }} {{ -7 // 2 }} {{ -7 % 3 }} {{ 7 % -3 }} {{ 7 / 2 }} {{ 1.5 * 2 + true }}",
    "{{ 'a' ~ 1 * 2 ~ none ~ missing }} {{ 'ab' * 2 }} {{ [1] + [2] }} {{ 'x' + ' y ' | trim }}",
    "{{ 0 or 'b' }} {{ 'a' and [] }} {{ not 1 == 2 }} {{ not 0 and not '' }} {{ 1 or missing.x }}",
    "{{ 1 < 2 }} {{ 2 <= 2.0 }} {{ 'b' > 'é' }} {{ 1 >= 2 }} {{ 1 == true }} {{ '1' != 1 }}",
    "{{ {'a': 1, 'b': 2} == {'b': 2, 'a': 1} }} {{ [1] == [2] }} {{ missing == none }}",
    "{{ 'b' in 'abc' }} {{ 3 not in (1, 2) }} {{ 'role' in messages[0] }} {{ 1 in missing }}",
    "{{ 'a' if 0 else 'b' if 0 else 'c' }} {{ (1 + 2) * 3 }} {{ {1: 'x', 1: 'y'} }}",
    # Subscripts and slices.
    "{{ messages[-1].role }} {{ messages.0['role'] }} {{ messages[9] is defined }} {{ none.x }}",
    "{% set s = 'aé東🗾z' %}{{ s[1] }} {{ s[-2:] }} {{ s[::-1] }} {{ s[1:-1:2] }} {{ s | length }}",
    "{% set l = range(6) | list %}{{ l[:2] }} {{ l[4:1:-2] }} {{ l[-9:9:4] }} {{ l[3:2] }} {{ l[:-9:-1] }}",
    # Statements and scopes.
    "{% for n in [1, 2, 3] %}{% if n == 1 %}a{% elif n == 2 %}b{% else %}c{% endif %}{% endfor %}",
    "{% for c in 'ab' %}{{ [loop.index, loop.index0, loop.revindex, loop.revindex0] }}{% endfor %}",
    "{% for n in range(9) if n is odd %}{{ loop.previtem }}<{{ n }}/{{ loop.length }} {% endfor %}",
    (
        "{% for n in range(9, 0, -2) %}{% if n == 7 %}{% continue %}{% endif %}{{ loop.nextitem }}"
        "{% if n < 5 %}{% break %}{% endif %}{% endfor %}{% for n in missing %}{% else %}-{% endfor %}"
    ),
    (
        "{% for k, v in {'b': 1, 'a': 2}.items() %}{% for i in range(v) %}{{ k }}{{ loop.last }}"
        "{% endfor %}{{ loop.first }}{% endfor %}"
    ),
    "{% set x = 1 %}{% for n in [1, 2] %}{% set x = x + n %}{{ x }}{% endfor %}{{ x }}{{ n }}",
    "{% set ns = namespace(n=0) %}{% for m in messages %}{% set ns.n = ns.n + 1 %}{% endfor %}{{ ns.n }}",
    "{% set a, b = 1, 2 %}{% set c %} {{ a + b }} {% endset %}[{{ c }}]",
    "{% macro f(n, s='.') %}{{ s }}{{ f(n - 1, s=s ~ g) if n }}{% endmacro %}{% set g = '!' %}{{ f(2) }}",
    "{% generation %}said{% endgeneration %}",
    # Filters.
    "{{ messages | tojson }}",
    r"{{ {'b': [1.5, none, {}], 'a': '<é🗾\b\x01\x7f>', 'c': []} | tojson(indent=2, sort_keys=true) }}",
    r"{{ {1: 'é🗾\x7f', 'x': true} | tojson(ensure_ascii=true, separators=(',', ':')) }}",
    "{{ missing | default('d') }} {{ '' | default('d') }} {{ '' | default('d', true) }} {{ none | default(1) }}",
    "{{ 'éA ß' | upper }} {{ 'ÉA' | lower }} {{ 'éCOLE x' | capitalize }} {{ 12 | string | length }}",
    r"[{{ '\u3000\x1c a \n' | trim }}] {{ 'xyaxy' | trim('yx') }} {{ 'aXbX' | replace('X', '--') }}",
    "{{ [1, 2] | first }} {{ 'ab' | last }} {{ [1, 2] | reverse | list }} {{ 'ab' | reverse }} {{ 'ab' | list }}",
    "{{ '42' | int + 2.9 | int + 'x' | int }} {{ [1, 'a'] | join(', ') }} {{ messages | count }} {{ 'a' | safe }}",
    (
        "{% for k, v in {'b': 1, 'C': 2, 'a': 3} | dictsort %}{{ k }}{% endfor %}"
        "{% for k, v in {'b': 1} | items %}{{ v }}{% endfor %}"
    ),
    "{{ messages | selectattr('role', 'equalto', 'user') | map(attribute='content') | map('trim') | list }}",
    "{{ messages | rejectattr('role', 'in', ['user']) | selectattr('reasoning_content') | list }}",
    (
        "{{ [0, 1, 2] | select | list }} {{ [0, 1, 2] | reject('even') | list }} "
        "{{ [{'a': {'b': 1}}, {'a': {}}] | map(attribute='a.b', default=0) | list }}"
    ),
    # Tests.
    (
        "{% for v in [none, true, 0, 1.5, 's', [], {}, missing] %}{{ [v is none, v is true, v is false, "
        "v is boolean, v is integer, v is float, v is number, v is string, v is mapping, v is iterable, "
        "v is sequence, v is undefined, v is not defined] | map('int') | join }} {% endfor %}"
    ),
    "{{ 1 is eq 1 }} {{ 1 is ne(1) }} {{ 1 is in [1] and 2 is even }} {{ strftime_now is defined }}",
    # What the templates of Qwen, Llama 3 and Mistral rely on.
    (
        "{% set seen = namespace(open=true, at=messages|length - 1) %}{% for m in messages[::-1] %}"
        "{% if seen.open and m.role == 'assistant' and not(m.content.startswith('<') and 1) %}"
        "{% set seen.open = false %}{% set seen.at = (messages|length - 1) - loop.index0 %}"
        "{% endif %}{% endfor %}{{ seen.at }}"
    ),
    (
        "{% for m in messages %}{{ loop.first or messages[loop.index0 - 1].role != 'user' }}"
        "{{ (m['role'] == 'user') != (loop.index0 % 2 == 0) }} {% endfor %}"
    ),
    (
        "{% for m in messages %}{{ m.calls is defined and m.calls is not none }}{{ 'calls' in m }}"
        "{{ 1 if m.calls else 0 }}{{ m == (messages|selectattr('role', 'equalto', 'user')|list)[-1] }}"
        "{% endfor %}"
    ),
    (
        "{% if not day is defined %}{% set day = 'Monday' %}{% endif %}{% if tools is not none %}!{% endif %}"
        "{% if messages|length != 0 %}{% set head = messages[0]['content']|trim %}"
        "{% set messages = messages[1:] %}{% endif %}{{ day + head + messages[0]['content']|trim + day }}"
    ),
    r"{{ 'a<x>\n\nb\n</x>\nc'.split('</x>')[0].rstrip('\n').split('<x>')[-1].lstrip('\n') }}",
    "{{ messages[1].content | tojson }} {{ off is defined and off is false }} {{ '{k: ' + 7|string + '}' }}",
    # Methods.
    "{{ ' a  b '.split() }} {{ 'a,,b,'.split(',') }} {{ 'a b c '.split(none, 1) }} {{ 'a,b,c'.split(',', 1) }}",
    "[{{ ' a '.lstrip() }}|{{ ' a '.rstrip() }}|{{ 'éaé'.strip('é') }}] {{ 'aaa'.replace('a', 'b', 2) }}",
    "{{ 'abc'.startswith(('x', 'a')) }} {{ 'abc'.endswith('b') }} {{ 'éab'.find('b') }} {{ '-'.join('ab') }}",
    (
        "{% set d = {'a': 1} %}{{ d.get('a') }} {{ d.get('b') }} {{ d.get('b', 2) }} {{ d.keys() | list }} "
        "{{ d.values() | list }}"
    ),
    "{{ 'a,b,c'.rsplit(',', 1) }} {{ ' a b  é '.rsplit(none, 1) }} {{ 'a::b:::c'.rsplit('::') }}",
    r"{{ 'a\r\nb\n\nc\u2028d\n'.splitlines() }} {{ 'a\rb'.splitlines(true) }} {{ ''.splitlines() }}",
    "{{ 'a=b=c'.partition('=') }} {{ 'a=b=c'.rpartition('=') }} {{ 'a'.partition('x') }} {{ 'a'.rpartition('x') }}",
    "{{ 'éabab'.rfind('ab') }} {{ 'éabab'.find('a', 2) }} {{ 'éabab'.index('b', -2) }} {{ 'ab'.find('b', 0, 1) }}",
    "{{ 'aaaa'.count('aa') }} {{ 'é'.count('') }} {{ 'abc'.startswith('b', 1) }} {{ 'abca'.rindex('a') }}",
    "{{ 'xay'.removeprefix('x').removesuffix('y').removesuffix('z') }} {{ '-7'.zfill(4) }} {{ 'é'.zfill(0) }}",
    "[{{ 'ab'.center(5) }}|{{ 'a'.center(4, '東') }}|{{ 'é'.ljust(3, '.') }}|{{ 'a'.rjust(3) }}|{{ 'abc' | center(7) }}]",
    (
        "{% for s in ['', 'aé', 'A1', '12', ' ', 'Ab', '½'] %}{{ [s.isalpha(), s.isalnum(), s.isdigit(), "
        "s.isdecimal(), s.isnumeric(), s.isspace(), s.islower(), s.isupper(), s is lower, s is upper] "
        "| map('int') | join }} {% endfor %}"
    ),
    """{% set s = "it's a tool_call (x-ray) éCOLE 2nd" %}{{ s.title() }} {{ s | title }} {{ 'ΟΔΟΣ İ' | lower }}""",
    "{{ [1, 2, 1].count(1) }} {{ ['a', 'b'].index('b') }} {{ {'a': 1}.copy() }} {{ [1].copy() }}",
    # Formats.
    "{{ '<{}|{}> {{x}}'.format('a', [none]) }} {{ '{1}{0}{k}{0!r}'.format('a', 2.0, k=true) }}",
    "{{ '{0.role} {0[role]} {m[1]}'.format(messages[0], m='ab') }}",
    "{{ '{:>5}|{:é^6}|{:<4}|{:.2}|{:5}|{:5}'.format('a', 'bcd', 1, '東京都', 'x', 7) }}",
    "{{ '{:.2f} {:+d} {:05d} {:,} {:x} {:b} {:.1%} {:.2e} {:g} {:07.2f}'.format(2.675, 1, -42, 1234567, 255, 5, 0.25, 1234.5, 0.5, -1.5) }}",
    "{{ '%s: %d%% %5s|%-5s|%.2f %03d %r %x %d' % ('a', 5, 'b', 'c', 1, -7, 'q', 255, 2.9) }} {{ '%s' % [1] }}",
    "{{ '%s-%s' | format(1, none) }} {{ '%(a)s %(b)+d' | format(a='x', b=2) }} {{ '%(role)s' % messages[0] }}",
    # Tuples, and the rarer operators.
    "{{ (1, 'a') }} {{ (1,) }} {{ () }} {{ (1, 2)[1:] + (3,) }} {{ (1, 2) | list }} {{ (1,) == [1] }} {{ (1, 2) | tojson }}",
    "{{ {'a': 1}.items() | list }} {{ dict(a=1, b=[2]) }} {{ dict({'a': 1}, a=2) }} {{ dict([('k', 1)]) }}",
    "{{ 1 < 2 < 3 }} {{ 1 < 3 < 2 }} {{ 1 == 1 not in [2] }} {{ (1 < 2) < 1 }} {{ [1, 2] < [1, 3] }} {{ 2 > 3 > missing.x }}",
    "{{ 2 ** 10 }} {{ 2 ** -1 }} {{ 2 * 3 ** 2 }} {{ -7.5 // 2 }} {{ -7.5 % 2 }} {{ 2 * 'ab' }} {{ [0] * 3 }}",
    # Blocks.
    "{% filter upper | trim %} a{{ messages[1].content }} {% endfilter %}|{% filter replace('a', 'b') %}a{% filter upper %}a{% endfilter %}{% endfilter %}",
    "{% set x | trim | length %} abc {% endset %}{{ x + 1 }} {% filter indent(2, true) %}\na\nb\n{% endfilter %}",
    "{% set a = 1 %}{% with a = 2, b = a %}{{ a }}{{ b }}{% set c = 3 %}{% endwith %}{{ a }}{{ c }}",
    "{% raw %}\n{{ a }}{% if %}\n  {% endraw %}\nb {%- raw -%} {# c #} {%- endraw %}",
    "{% for n in range(3) %}{{ loop.cycle('a', 'b') }}{{ loop.depth }}{% endfor %}{{ namespace({'n': 1}).n }}",
    # The other filters and tests.
    "{{ ['b', 'A', 'a', 'C'] | sort }} {{ ['b', 'A', 'a'] | sort(reverse=true) }} {{ 'bAa' | sort(case_sensitive=true) }}",
    "{{ messages | sort(attribute='role,content') | join('|', attribute='content') }} {{ {'b': 1, 'a': 2}.items() | sort }}",
    "{{ {'a': 2, 'B': 1} | dictsort(by='value') }} {{ {'a': 2, 'B': 1} | dictsort(true, reverse=true) }}",
    "{{ ['a', 'B', 'A'] | unique | list }} {{ messages | unique(attribute='role') | map(attribute='role') | list }}",
    "{{ [2, 3.5, 1] | max }} {{ ['b', 'A', 'a'] | min }} {{ (messages | max(attribute='role')).content }} {{ [] | max }}",
    "{{ [1, 2.5] | sum }} {{ [[1], [2]] | sum(start=[]) }} {{ [[1, 2], [3, 4]] | sum(attribute='1') }}",
    (
        "{% for role, turns in messages | groupby('role') %}{{ role }}{{ turns | length }}{% endfor %}"
        "{% for g in [{'k': 'B'}, {}, {'k': 'b'}] | groupby('k', default='z') %}{{ g.grouper }}{{ g.list }}{% endfor %}"
    ),
    "{{ range(5) | batch(2) | list }} {{ range(3) | batch(2, 0) | list }} {{ range(7) | slice(3, 'x') | list }}",
    "{{ ['a b'] | map('replace', ' ', 1) | list }} {{ [[1]] | map('tojson', indent='.') | list }} {{ none | map('trim') | list }}",
    "{{ -2 | abs }} {{ -0.5 | abs }} {{ '1.5' | float }} {{ 'x' | float(2) }} {{ 'x' | int(7) }} {{ '9007199254740993' | int }} {{ x | d(1) }}",
    "{{ 2.5 | round }} {{ 2.675 | round(2) }} {{ 3 | round }} {{ 1.21 | round(1, 'ceil') }} {{ 1.29 | round(1, 'floor') }}",
    r"{{ 'a\n\nb\n' | indent }}|{{ 'a\n\nb' | indent('> ', first=true, blank=true) }}|{{ '' | indent(2, true) }}",
    "{{ 'one two three four' | truncate(9) }} {{ 'one two thrée four' | truncate(12, true, '…', 0) }} {{ 'one two' | truncate(4) }}",
    """{{ '<a b="c">&\\'' | e }} {{ 1 | escape }} {{ "it's a_b, é 1" | wordcount }} {{ messages[0] | attr('role') }}""",
    (
        "{{ range(6) | select('>', 3) | list }} {{ range(6) | reject('lt', 4) | list }} {{ 6 is divisibleby 3 }} "
        "{{ 1 is ge 1 }} {{ 1 is le 0 }} {{ 1 is sameas true }} {{ none is sameas none }} {{ range is callable }}"
    ),
]

# A client that has no field for reasoning sends it back in the message's content.
ANSWER = ["assistant", "<think>\nTwo and two.\n</think>\n\n4"]
OLD_THINKING = [
    [["user", "2 + 2?"], ANSWER, ["user", "Sure?"]],
    [["user", "2 + 2?"], ANSWER, ["tool", "Right"]],
]

# Chats whose last message is continued.
CONTINUED = [
    [["user", "Hi"], ["assistant", content, *reasoning]]
    for content, *reasoning in [
        ["The cat"],
        ["The cat "],
        [" 東京\n\n"],
        [""],
        ["Hi", "Say hi."],
        ["", "Let me"],
    ]
] + [[["user", "a"], ["assistant", "a"], ["user", "a"], ["assistant", "a"]]]

VARIABLES_TEMPLATE = (
    "{{ messages[0].name }}: {{ messages[0].content }} {{ reasoning_effort }} "
    "{{ enable_thinking }} {{ style | default('plain') }} {{ documents | tojson }}"
)
VARIABLES = [
    {},
    {"reasoning_effort": "high", "enable_thinking": False},
    {"style": {"z": [1, 2.5, None], "a": "é"}, "documents": [{"text": "A cat."}]},
]

# Each pattern is tried on each text.
PATTERNS = [
    r"yes|no",
    r"[0-9]{3}-[0-9]{2}",
    r"(?i)yes",
    r'"[^"\\]*(\\.[^"\\]*)*"',
    r"[\s\S]*",
    r"\n* ?yes\s*",
    r"[東京🗾é]+",
    r"^(?!no).{1,3}$",
    r"a*",
    r"a\tb\x01",
]
PATTERN_TEXTS = [
    "",
    "yes",
    "YES",
    " yes",
    "\nyes",
    "\n\n\nyes \n",
    "yesno",
    "no",
    "no\n",
    '"yes"',
    '"a\\"b"',
    '"a"b"',
    "123-45",
    "123-456",
    "東京🗾",
    "é",
    "\\u00e9",
    "aaa",
    "a\tb\x01",
]
