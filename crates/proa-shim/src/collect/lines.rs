//! Splits terminal output into lines, without escape sequences.
//!
//! A carriage return ends a line, since a progress bar prints each of its
//! states that way. At most `WINDOW` bytes are held.

use super::{OVERLAP, WINDOW};

/// A line, or one window of a long one. A window that is not the first begins
/// with the last `2 * OVERLAP` bytes of the one before.
pub struct Piece<'a> {
    pub text: &'a [u8],
    pub first: bool,
    pub last: bool,
}

#[derive(Default)]
pub struct Lines {
    held: Vec<u8>,
    continued: bool,
    state: State,
}

/// The forms of ECMA-48.
#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Text,
    Escape,
    /// After `ESC [`: colours and cursor movement.
    Control,
    /// After `ESC ]`: window titles and links.
    Command,
}

const ESC: u8 = 0x1b;
const BELL: u8 = 0x07;

impl Lines {
    pub fn feed(&mut self, mut bytes: &[u8], mut emit: impl FnMut(Piece<'_>)) {
        while let Some(&byte) = bytes.first() {
            if self.state != State::Text && byte != b'\n' && byte != b'\r' {
                self.state = self.state.after(byte);
                bytes = &bytes[1..];
                continue;
            }
            self.state = State::Text;
            let Some(stop) = memchr::memchr3(b'\n', b'\r', ESC, bytes) else {
                return self.hold(bytes, &mut emit);
            };
            self.hold(&bytes[..stop], &mut emit);
            if bytes[stop] == ESC {
                self.state = State::Escape;
            } else if !self.held.is_empty() {
                emit(Piece {
                    text: &self.held,
                    first: !self.continued,
                    last: true,
                });
                self.held.clear();
                self.continued = false;
            }
            bytes = &bytes[stop + 1..];
        }
    }

    fn hold(&mut self, mut text: &[u8], emit: &mut impl FnMut(Piece<'_>)) {
        while self.held.len() + text.len() > WINDOW {
            let (fits, rest) = text.split_at(WINDOW - self.held.len());
            self.held.extend_from_slice(fits);
            emit(Piece {
                text: &self.held,
                first: !self.continued,
                last: false,
            });
            self.held.drain(..WINDOW - 2 * OVERLAP);
            self.continued = true;
            text = rest;
        }
        self.held.extend_from_slice(text);
    }
}

impl State {
    fn after(self, byte: u8) -> State {
        match (self, byte) {
            (_, ESC) => State::Escape,
            (State::Escape, b'[') => State::Control,
            (State::Escape, b']') => State::Command,
            (State::Escape, 0x20..=0x2f) | (State::Control, 0x20..=0x3f) => self,
            (State::Command, byte) if byte != BELL => self,
            _ => State::Text,
        }
    }
}
