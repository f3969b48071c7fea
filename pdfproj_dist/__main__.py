import sys

from pdfproj_dist.cli import main

if __name__ == "__main__":
    sys.exit(main())
