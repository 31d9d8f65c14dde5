"""The backend on libdcmi.so, through ctypes. `backend.DcmiBackend` is its only public name."""
