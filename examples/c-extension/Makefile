libscan.so: scan.c
	$(CC) -O3 -march=native -fopenmp -shared -fPIC -o $@ $<
