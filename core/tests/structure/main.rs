//! What the shape of the code promises.

mod public_paths;
