"""Event recordings: file readers, batching and stereo synchronisation."""
