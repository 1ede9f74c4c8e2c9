"""The driver's decisions. Nothing here touches a process or the database."""
