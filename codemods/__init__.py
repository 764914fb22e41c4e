"""One file per codemod. Codemods only propose: they read text and return text, and the verifier decides."""
