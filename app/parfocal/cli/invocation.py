"""Which command is running, for the audit trail. Typer tells that only to a command that takes its context."""

from contextvars import ContextVar
from typing import Any

from typer.core import TyperGroup

command_words: ContextVar[tuple[str, ...]] = ContextVar("command_words", default=())
"""Such as `("keys", "create")`, and never an argument."""


class NotingCommand(TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        words = []
        command: object = self
        for word in args:
            if not (isinstance(command, TyperGroup) and word in command.commands):
                break
            words.append(word)
            command = command.commands[word]
        noted = command_words.set(tuple(words))
        ctx.call_on_close(lambda: command_words.reset(noted))
        return super().resolve_command(ctx, args)
