"""Works out what the status page, its feed and its JSON show."""
