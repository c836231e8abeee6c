//! The one address on which a sink listens.

use std::ffi::CStr;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::{env, io, iter, ptr};

/// Where Slurm puts the address from which `srun` has reached this node.
const SOURCE: &str = "SLURM_LAUNCH_NODE_IPADDR";

/// That of the first of `interfaces` that has one, or with none, this node's address towards the source.
pub(super) fn choose(interfaces: &[String]) -> io::Result<IpAddr> {
    if interfaces.is_empty() {
        return towards_the_source();
    }
    let mut all = of_interfaces()?;
    all.sort_by_key(|(_, address)| address.is_ipv6());
    let find = |wanted: &String| all.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted));
    interfaces.iter().find_map(find).map(|&(_, address)| address).ok_or_else(|| {
        let all: Vec<_> = all.iter().map(|(name, address)| format!("{name} ({address})")).collect();
        io::Error::other(format!(
            "it has no address on {}, only on {}",
            interfaces.join(" or "),
            all.join(", ")
        ))
    })
}

/// A node's name may well resolve to loopback on that node, so this asks the routing table. It sends nothing.
fn towards_the_source() -> io::Result<IpAddr> {
    let source = env::var(SOURCE).ok().and_then(|text| text.parse::<IpAddr>().ok());
    let source =
        source.ok_or_else(|| io::Error::other(format!("Slurm has given it no {SOURCE}")))?;
    let any: IpAddr =
        if source.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let probe = UdpSocket::bind((any, 0))?;
    probe.connect((source, 1))?;
    Ok(probe.local_addr()?.ip())
}

/// Each interface that is up, with each address of it that another machine could name.
fn of_interfaces() -> io::Result<Vec<(String, IpAddr)>> {
    let mut first = ptr::null_mut();
    // SAFETY: the list is read only if the call has made it, and is freed after that. Each entry has a name, and
    // no address or one of the type that its family tells.
    unsafe {
        if libc::getifaddrs(&mut first) != 0 {
            return Err(io::Error::last_os_error());
        }
        let entries = iter::successors(first.as_ref(), |entry| entry.ifa_next.as_ref());
        let describe = |entry: &libc::ifaddrs| {
            let address: IpAddr = match entry.ifa_addr.as_ref()?.sa_family.into() {
                libc::AF_INET => entry
                    .ifa_addr
                    .cast::<libc::sockaddr_in>()
                    .read_unaligned()
                    .sin_addr
                    .s_addr
                    .to_ne_bytes()
                    .into(),
                libc::AF_INET6 => entry
                    .ifa_addr
                    .cast::<libc::sockaddr_in6>()
                    .read_unaligned()
                    .sin6_addr
                    .s6_addr
                    .into(),
                _ => return None,
            };
            let is_link_local = matches!(address, IpAddr::V6(it) if it.is_unicast_link_local());
            let name = CStr::from_ptr(entry.ifa_name).to_string_lossy().into_owned();
            (entry.ifa_flags & libc::IFF_UP as u32 != 0 && !is_link_local)
                .then_some((name, address))
        };
        let all = entries.filter_map(describe).collect();
        libc::freeifaddrs(first);
        Ok(all)
    }
}
