"""A request's way from a document to token ids. No model is evaluated here."""
