"""Which values of a traced graph share memory."""
