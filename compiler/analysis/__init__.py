"""Facts about expressions and schedules. An analysis may answer "unknown", never wrongly."""
