"""What the source shows about the project: definitions, call sites, and who else can see a tensor."""
