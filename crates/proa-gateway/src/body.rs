//! Bodies, and the bounds on the memory that they take.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::HeaderMap;
use hyper::body::{Frame, SizeHint};
use tokio::sync::mpsc;

/// An amount that claims share.
pub struct Budget(Arc<AtomicUsize>);

/// Goes back to its budget when dropped.
pub struct Claim {
    left: Arc<AtomicUsize>,
    held: usize,
}

impl Budget {
    pub fn new(amount: usize) -> Self {
        Self(Arc::new(AtomicUsize::new(amount)))
    }

    pub fn claim(&self, amount: usize) -> Option<Claim> {
        let mut claim = Claim {
            left: self.0.clone(),
            held: 0,
        };
        claim.grow(amount).then_some(claim)
    }
}

impl Claim {
    #[must_use]
    pub fn grow(&mut self, amount: usize) -> bool {
        let take = |left: usize| left.checked_sub(amount);
        let fits = self.left.fetch_update(Relaxed, Relaxed, take).is_ok();
        if fits {
            self.held += amount;
        }
        fits
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.left.fetch_add(self.held, Relaxed);
    }
}

/// Joins a body's pieces, with no copy when there is one.
#[derive(Default)]
pub struct Pieces {
    only: Bytes,
    joined: Vec<u8>,
}

impl Pieces {
    pub fn len(&self) -> usize {
        self.only.len() + self.joined.len()
    }

    pub fn push(&mut self, piece: Bytes) {
        if self.len() == 0 {
            self.only = piece;
        } else {
            self.joined
                .extend_from_slice(&std::mem::take(&mut self.only));
            self.joined.extend_from_slice(&piece);
        }
    }

    pub fn into_bytes(self) -> Bytes {
        match self.joined.is_empty() {
            true => self.only,
            false => self.joined.into(),
        }
    }
}

/// What is known of a body, and then what follows.
#[derive(Default)]
pub struct Body {
    pub data: Bytes,
    pub trailers: Option<Box<HeaderMap>>,
    /// `None` marks the end. Without it the body was cut short, and the client must see that.
    pub rest: Option<mpsc::Receiver<Option<Frame<Bytes>>>>,
}

impl Body {
    pub fn whole(data: impl Into<Bytes>) -> Self {
        Self {
            data: data.into(),
            ..Self::default()
        }
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if !self.data.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.data)))));
        }
        let Some(rest) = &mut self.rest else {
            return Poll::Ready(self.trailers.take().map(|it| Ok(Frame::trailers(*it))));
        };
        Poll::Ready(match ready!(rest.poll_recv(context)) {
            Some(Some(frame)) => Some(Ok(frame)),
            Some(None) => {
                self.rest = None;
                None
            }
            None => Some(Err(io::Error::other("the replica's answer was cut short"))),
        })
    }

    fn is_end_stream(&self) -> bool {
        self.data.is_empty() && self.trailers.is_none() && self.rest.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        match (&self.trailers, &self.rest) {
            (None, None) => SizeHint::with_exact(self.data.len() as u64),
            _ => SizeHint::default(),
        }
    }
}
