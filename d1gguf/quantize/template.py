"""The prompt as a Jinja template, which llama-server needs in a file. d1gguf never reads it."""

from ..request import prompt

# llama-server gives each option a key, a label (its code) and a description.
_BODY = """\
{% macro shown(value) %}{{ value if value is string else value | tojson }}{% endmacro %}\
{% for image in images %}{{ image }}{% endfor %}\
{% if state is not none %}{{ state if state is string else state | tojson(indent=2) }}\
{{ 'STATE_END' }}{% endif %}\
{{ shown(instructions) }}\
{% if type == 'choice' %}{{ '\\n\\nOptions:' }}\
{% for option in options %}{{ '\\n' ~ option.label ~ ' ' }}\
{{ shown(option.description or option.key | replace('_', ' ')) }}{% endfor %}\
{{ '\\n\\nReply with the option code only.' }}\
{% elif type == 'score' %}{{ '\\n' }}\
{% for option in options %}{{ '\\n' ~ option.key ~ ' ' ~ shown(option.description) }}{% endfor %}\
{{ '\\n\\nReply with a single digit 0-' ~ (options | length - 1) ~ ' only.' }}\
{% else %}\
{% for option in options %}\
{% if options[0].description is not none or options[1].description is not none %}\
{{ '\\nYes: ' if option.key == 'true' else '\\nNo: ' }}\
{{ 'None' if option.description is none else shown(option.description) }}{% endif %}{% endfor %}\
{{ '\\n\\nReply with yes or no only.' }}\
{% endif %}"""


def _literal(text: str) -> str:
    return "{{ " + repr(text) + " }}"


SYSTEM_ONE = (
    _literal(prompt.OPEN + prompt.USER)
    + _BODY.replace("'STATE_END'", repr(prompt.STATE_END + prompt.QUESTION))
    + _literal(prompt.CLOSE)
)
