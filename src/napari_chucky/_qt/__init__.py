"""The dock's views. They show what the controller holds, and have no logic of their own."""
