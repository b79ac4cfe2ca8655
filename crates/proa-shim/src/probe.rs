//! One try of a probe. It never holds the shim up for long, and connects only to loopback.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::{Action, Container, End, Workload, launch};

/// On loopback a connection is made or refused at once, unless the listener's queue is full.
const CONNECT_SLICE: Duration = Duration::from_millis(50);
/// An answer is read to its end, up to this size, so that its server sees no reset.
const MOST_READ: usize = 64 << 10;

/// A failure says what was wrong.
pub type Verdict = Result<(), String>;

#[derive(Default)]
pub enum Try {
    #[default]
    Over,
    Due,
    Reading {
        stream: TcpStream,
        answer: Vec<u8>,
    },
    Running(Group),
}

/// A command's processes, which end with the try.
pub struct Group(Pid);

impl Drop for Group {
    fn drop(&mut self) {
        let _ = killpg(self.0, Signal::SIGKILL);
    }
}

impl Try {
    /// Goes as far as it can without waiting. A verdict may come before the try is over.
    pub fn advance(
        &mut self,
        action: &Action,
        workload: &Workload,
        container: &Container,
    ) -> Option<Verdict> {
        match (std::mem::take(self), action) {
            (Try::Due, Action::Exec(argv)) => {
                let command = Container {
                    argv: argv.clone(),
                    ..container.clone()
                };
                match launch::spawn(workload, &command, Stdio::null(), Stdio::null()) {
                    Ok(leader) => *self = Try::Running(Group(leader)),
                    Err(error) => return Some(Err(error.to_string())),
                }
            }
            (
                Try::Due,
                Action::Connect {
                    port,
                    request,
                    if_closed,
                },
            ) => {
                let address = (Ipv4Addr::LOCALHOST, *port).into();
                match (TcpStream::connect_timeout(&address, CONNECT_SLICE), request) {
                    (Err(error), _) if error.kind() == ErrorKind::TimedOut => *self = Try::Due,
                    (Err(error), _) if error.kind() == ErrorKind::ConnectionRefused => {
                        return Some(Err(if_closed.clone()));
                    }
                    (Err(error), _) => return Some(Err(format!("port {port}: {error}"))),
                    (Ok(_), None) => return Some(Ok(())),
                    (Ok(mut stream), Some(request)) => {
                        let ready = stream.set_nonblocking(true);
                        if ready
                            .and_then(|()| stream.write_all(request.as_bytes()))
                            .is_err()
                        {
                            return Some(Err("it did not take the request".into()));
                        }
                        *self = Try::Reading {
                            stream,
                            answer: Vec::new(),
                        };
                    }
                }
            }
            (Try::Reading { stream, mut answer }, _) => {
                let was_judged = answer.contains(&b'\n');
                let room = (MOST_READ - answer.len()) as u64;
                let read = (&stream).take(room).read_to_end(&mut answer);
                let has_more = read.is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
                let is_due = !was_judged && (!has_more || answer.contains(&b'\n'));
                let verdict = is_due.then(|| judge(&answer));
                if has_more {
                    *self = Try::Reading { stream, answer };
                }
                return verdict;
            }
            (other, _) => *self = other,
        }
        None
    }

    /// The verdict, if `pid` was this try's command.
    pub fn reaped(&mut self, pid: Pid, end: &End) -> Option<Verdict> {
        if !matches!(self, Try::Running(group) if group.0 == pid) {
            return None;
        }
        *self = Try::Over;
        Some(match end {
            End::Code(0) => Ok(()),
            other => Err(format!("its command {other}")),
        })
    }

    /// What to wait on, besides a child's end.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        match self {
            Try::Reading { stream, .. } => Some(stream.as_fd()),
            _ => None,
        }
    }
}

/// As a kubelet does, it passes 200 to 399. It follows no redirect.
fn judge(answer: &[u8]) -> Verdict {
    let text = String::from_utf8_lossy(answer);
    let code = (text.strip_prefix("HTTP/"))
        .and_then(|rest| rest.split_ascii_whitespace().nth(1)?.parse::<u16>().ok());
    match code {
        Some(200..400) => Ok(()),
        Some(code) => Err(format!("it answered with status {code}")),
        None => Err("it gave no HTTP answer".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_status_line_decides() {
        for (answer, passes) in [
            ("HTTP/1.1 200 OK\r\n", true),
            ("HTTP/1.0 302\r\n", true),
            ("HTTP/1.1 503 Service Unavailable\r\n", false),
            ("SSH-2.0 200\r\n", false),
            ("", false),
        ] {
            assert_eq!(judge(answer.as_bytes()).is_ok(), passes, "{answer}");
        }
    }
}
