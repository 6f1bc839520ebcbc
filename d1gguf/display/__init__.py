"""What people read: findings, notices and progress."""
