"""`farm tune`: searches for schedules by measuring them."""
