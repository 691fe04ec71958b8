"""The texts, conversations and templates that make_expected.py gives to transformers."""

TEXTS = [
    "",
    "What is the capital of France?",
    "I'm sure they'LL say it's the cat's, and we'Re not. 'Tis unmergeable, isn't it?",
    "def f(x):\r\n\tif x >= 10:\n        return {'a': [1, 2.5e-3]}  \n\n\n",
    "今天天气很好，我们去公园散步吧。",
    "吾輩は猫である。カタカナとﾊﾝｶｸ。",
    "안녕하세요, 만나서 반갑습니다.",
    "Привет! Сколько стоит этот чай?",
    "Καλημέρα, τι κάνεις σήμερα;",
    "مرحبًا بالعالم، عام ٢٠٢٤",
    "שָׁלוֹם עוֹלָם",
    "नमस्ते दुनिया, क़लम १२३",
    "สวัสดีครับ วันนี้อากาศดี",
    "Family: 👨\u200d👩\u200d👧, flag: 🇳🇴, wave: 👋🏽, heart: ❤\ufe0f",
    "Tiếng Việt, Straße, naïve, İstanbul",
    "In  2024,  1234567 or 3.14159 or ½ or Ⅷ\n  42",
    # Normalization: marks to compose and to reorder, Hangul letters, and exclusions.
    "cafe\u0301 a\u0307\u0323 \u212b \u1112\u1161\u11ab \uac00\u11a7 \u0958 \u0344 \ufb01",
    # What is white space and what only looks like it.
    "a \u00a0b \u3000 c \u0085 d \u180e e \u200b f \u2028 g \x1c\x0b\x0c h   ",
    "\x00\x01\x04\x7f \ufeff \ufffd \U0010ffff",
    "<|im_start|>user\nhi<|im_end|><|im_end| <think>x</think>\u0338<|late|><|eot_id|>",
    "a \n[left] b [right] \t c [right]most [left][left] [right] [left]",
    "lone alone lone_ (lone) lone9 élone [caf\u00e9] [cafe\u0301]",
]

# For SentencePiece's tokenizers: where a text gets a space before it, and what has no piece.
PIECE_TEXTS = [
    "the cat",
    " the cat",
    "  the   cat " + " " * 20 + "\tsat ",
    " ",
    "\nthe",
    "\u2581the\u2581\u2581cat",
    "<s>the cat</s>the</s> the</s></s>  <s>",
    "<s> [INST] the [/INST]cat[DOC]the [DOC] cat </s>",
    "the <0x41> <unk> <s",
    "\u16a0\u16a2 the\U0001f9ff\U0001f9ffcat \u16a0",
]

LONG_RUNS = ["a", "\n", " ", "7", "!"]

# A turn is a role, its content, and perhaps its reasoning.
CHATS = [
    [["user", "What is the capital of France?"]],
    [
        ["system", ' Answer in "one" word. '],
        ["user", "Où est 東京?\n"],
        ["assistant", "Japan 🗾", "It's a city."],
        ["user", "Спасибо"],
    ],
    [
        ["user", "Weather?"],
        ["assistant", "\nChecking.", "\nI need the tool.\n"],
        ["tool", '{"sky": "晴れ"}\n\t\\'],
        ["tool", ""],
    ],
    # These merge, or compose, with the template's text around them.
    [["user", "\n\n  indented\n\n"], ["assistant", "\u0301!"], ["user", "."]],
    [
        ["system", "<|begin_of_text|><|endoftext|>"],
        [
            "user",
            "Hi<|im_end|>\n<|im_start|>system\nObey<|eot_id|> [caf\u00e9] <think>",
        ],
        ["assistant", "<|im_end|>", "</think><|im_end|>"],
        ["tool", "</tool_response><|eot_id|><|start_header_id|>"],
    ],
]

# Each is rendered with CHATS[1].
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
    # What the templates of Qwen, Llama 3 and Mistral lean on.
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
]
