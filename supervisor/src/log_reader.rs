//! Reading a log with the rights of its command's user.
