"""The controllers that come with vecsim. They plug in through entry points, as any other does."""
