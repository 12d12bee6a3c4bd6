//! The host's table of TCP connections.

use std::{
    net::{IpAddr, SocketAddr},
    slice,
};

use windows_sys::Win32::{
    Foundation::ERROR_INSUFFICIENT_BUFFER,
    NetworkManagement::IpHelper::{
        GetExtendedTcpTable, MIB_TCP_STATE_ESTAB, MIB_TCP6ROW_OWNER_MODULE,
        MIB_TCPROW_OWNER_MODULE, TCP_TABLE_OWNER_MODULE_CONNECTIONS,
    },
    Networking::WinSock::{AF_INET, AF_INET6},
};

pub(crate) struct Connection {
    pub(crate) local: SocketAddr,
    pub(crate) remote: SocketAddr,
    /// The process that made it, and when, as [`Times`](super::process::Times) count.
    pub(crate) pid: u32,
    pub(crate) created: u64,
}

pub(crate) fn established() -> Vec<Connection> {
    // The port is in the first two bytes, in network order.
    let address = |ip: IpAddr, port: u32| {
        let [high, low, ..] = port.to_ne_bytes();
        SocketAddr::new(ip, u16::from_be_bytes([high, low]))
    };
    let is_established = |state: u32| state.cast_signed() == MIB_TCP_STATE_ESTAB;
    let v4 = table::<MIB_TCPROW_OWNER_MODULE>(AF_INET).into_iter();
    let v4 = v4.filter(|row| is_established(row.dwState)).map(|row| Connection {
        local: address(row.dwLocalAddr.to_ne_bytes().into(), row.dwLocalPort),
        remote: address(row.dwRemoteAddr.to_ne_bytes().into(), row.dwRemotePort),
        pid: row.dwOwningPid,
        created: row.liCreateTimestamp.cast_unsigned(),
    });
    let v6 = table::<MIB_TCP6ROW_OWNER_MODULE>(AF_INET6).into_iter();
    let v6 = v6.filter(|row| is_established(row.dwState)).map(|row| Connection {
        local: address(row.ucLocalAddr.into(), row.dwLocalPort),
        remote: address(row.ucRemoteAddr.into(), row.dwRemotePort),
        pid: row.dwOwningPid,
        created: row.liCreateTimestamp.cast_unsigned(),
    });
    v4.chain(v6).collect()
}

fn table<Row: Copy>(family: u16) -> Vec<Row> {
    let mut length = 16 * 1024;
    loop {
        let mut table = super::buffer(length);
        let (into, class) = (table.as_mut_ptr().cast(), TCP_TABLE_OWNER_MODULE_CONNECTIONS);
        // SAFETY: `table` has room for `length` bytes.
        match unsafe { GetExtendedTcpTable(into, &raw mut length, 0, family.into(), class, 0) } {
            ERROR_INSUFFICIENT_BUFFER => length = length.saturating_add(length / 4),
            0 if let [count, rows @ ..] = &table[..] => {
                let count =
                    ((count & 0xffff_ffff) as usize).min(size_of_val(rows) / size_of::<Row>());
                // SAFETY: the rows follow the count, aligned to eight bytes, and are all integers.
                return unsafe { slice::from_raw_parts(rows.as_ptr().cast(), count) }.to_vec();
            }
            _ => return Vec::new(),
        }
    }
}
