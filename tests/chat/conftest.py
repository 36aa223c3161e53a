from tests.chat.scripted import chat_env

__all__ = ["chat_env"]
