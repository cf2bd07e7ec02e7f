"""A tool loop with each official SDK, streamed and not: sdk_client.py URL TOKEN MODEL."""

import json
import sys

import anthropic
import openai

url, token, model = sys.argv[1:]
options = dict(base_url=url, api_key=token, max_retries=0, _strict_response_validation=True)
oai, claude = openai.OpenAI(**options), anthropic.Anthropic(**options)
schema = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"], "additionalProperties": False}
tool = {"name": "weather", "description": "Tells the weather."}


def ask(api, streams, final, **request):
    if not streams:
        return api.create(model=model, **request)
    with api.stream(model=model, **request) as stream:
        return getattr(stream, final)()


def chat(streams):
    history = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Weather?"}]
    tools = [{"type": "function", "function": {**tool, "parameters": schema}}]
    more = {"stream_options": {"include_usage": True}} if streams else {}
    turn = lambda: ask(oai.chat.completions, streams, "get_final_completion", messages=history, tools=tools, reasoning_effort="low", **more)
    message = turn().choices[0].message
    calls = [{"id": it.id, "type": "function", "function": {"name": it.function.name, "arguments": it.function.arguments}} for it in message.tool_calls]
    history.append({"role": "assistant", "tool_calls": calls, **message.model_extra})
    history += [{"role": "tool", "tool_call_id": it["id"], "content": "Sunny."} for it in calls]
    reply = turn()
    return [json.loads(it["function"]["arguments"]) for it in calls], reply.choices[0].message.content, reply.usage.prompt_tokens


def responses(streams):
    history = [{"role": "user", "content": "Weather?"}]
    tools = [{"type": "function", **tool, "parameters": schema, "strict": False}]
    turn = lambda: ask(oai.responses, streams, "get_final_response", input=history, tools=tools, store=False, reasoning={"effort": "low"}, include=["reasoning.encrypted_content"])
    output = turn().output
    calls = [item for item in output if item.type == "function_call"]
    history += [item.model_dump(exclude_none=True, exclude={"parsed_arguments"}) for item in output]
    history += [{"type": "function_call_output", "call_id": it.call_id, "output": "Sunny."} for it in calls]
    reply = turn()
    return [json.loads(it.arguments) for it in calls], reply.output_text, reply.usage.input_tokens


def messages(streams):
    history = [{"role": "user", "content": "Weather?"}]
    thinking = {"type": "enabled", "budget_tokens": 2048}
    turn = lambda: ask(claude.messages, streams, "get_final_message", messages=history, tools=[{**tool, "input_schema": schema}], max_tokens=4096, thinking=thinking)
    content = turn().content
    calls = [block for block in content if block.type == "tool_use"]
    history.append({"role": "assistant", "content": content})
    history.append({"role": "user", "content": [{"type": "tool_result", "tool_use_id": it.id, "content": "Sunny."} for it in calls]})
    reply = turn()
    return [it.input for it in calls], reply.content[-1].text, reply.usage.input_tokens + reply.usage.cache_read_input_tokens


for client in (responses, chat, messages):
    for streams in (False, True):
        print(json.dumps(client(streams), ensure_ascii=False))
print(json.dumps([next(iter(api.models.list())).id for api in (oai, claude)]))
