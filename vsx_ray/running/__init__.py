"""Running a sweep from start to finish, and showing it in the terminal."""
