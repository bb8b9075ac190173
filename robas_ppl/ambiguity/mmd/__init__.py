"""The MMD ball."""
