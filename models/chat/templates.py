"""Jinja text: a chat template for a model that has none, and a way of calling tools for a template that has none."""

import json
import re
from datetime import datetime

# Some templates print today's date, which would make a run depend on the day.
_DATE, DATE_STRING = datetime(2025, 1, 1), "1 Jan 2025"
THINK_TAGS = ("<think>", "</think>")

PLAIN_TEMPLATE = (
    "{{ bos_token or '' }}{% for message in messages %}"
    "{% if message.role == 'assistant' %}{{ '\\nReply:' ~ message.content ~ eos_token }}"
    "{% else %}{{ message.content ~ ('\\n\\n' if message.role == 'system' else '') }}{% endif %}"
    "{% endfor %}{% if add_generation_prompt %}{{ '\\nReply:' }}{% endif %}"
)

_TOOLS_AS_TEXT = """\
{#- Ratchet's generic tool calls: they are written into ordinary messages, which the template below then renders. -#}
{%- set generic = namespace(messages=[], text='', tools=tools) -%}
{%- for message in messages -%}
  {%- if loop.first and generic.tools -%}
    {%- set generic.text = 'You can use these tools:\\n' -%}
    {%- for tool in generic.tools -%}
      {%- set generic.text = generic.text ~ (tool.function or tool) | tojson ~ '\\n' -%}
    {%- endfor -%}
    {%- set form = '<tool_call>{"name": ..., "arguments": {...}}</tool_call>' -%}
    {%- set generic.text = generic.text ~ 'Call one with ' ~ form ~ '\\n\\n' -%}
  {%- endif -%}
  {%- if message.role == 'tool' -%}
    {%- set generic.text = generic.text ~ '<tool_response>' ~ message.content ~ '</tool_response>' -%}
  {%- else -%}
    {%- set generic.text = generic.text ~ (message.content or '') -%}
  {%- endif -%}
  {%- for call in message.tool_calls or [] -%}
    {%- set function = call.function or call -%}
    {%- set arguments = function.arguments if function.arguments is string else function.arguments | tojson -%}
    {%- set generic.text = generic.text ~ ('\\n' if generic.text else '') ~ '<tool_call>{"name": '
      ~ function.name | tojson ~ ', "arguments": ' ~ arguments ~ '}</tool_call>' -%}
  {%- endfor -%}
  {%- if message.role == 'tool' and not loop.last and loop.nextitem.role in ('tool', 'user') -%}
    {%- set generic.text = generic.text ~ '\\n' -%}
  {%- else -%}
    {%- set role = 'user' if message.role == 'tool' else message.role -%}
    {%- set generic.messages = generic.messages + [{'role': role, 'content': generic.text}] -%}
    {%- set generic.text = '' -%}
  {%- endif -%}
{%- endfor -%}
{%- set messages = generic.messages -%}
{%- set tools = none %}
"""


def with_generic_tools(template: str | None) -> str:
    """A conversation with no tools is rendered as it was."""
    template = template or PLAIN_TEMPLATE
    return template if template.startswith(_TOOLS_AS_TEXT) else _TOOLS_AS_TEXT + template


def with_fixed_date(template: str) -> str:
    """transformers passes no function into a template, so a macro takes the place of its `strftime_now`."""
    if "strftime_now" not in template:
        return template
    directives = sorted(set(re.findall(r"%-?[A-Za-z]", template)))
    filters = "".join(f" | replace('{one}', {json.dumps(_DATE.strftime(one))})" for one in directives)
    # Jinja drops the newline after the macro, so the template's own first line is read as it was.
    return f"{{% macro strftime_now(format) %}}{{{{ format{filters} }}}}{{% endmacro %}}\n{template}"
