"""Operations with no schedule, each beside the library call that a user would make instead."""
